"""A file for each model family: how it runs packed, its positions and its head. Every file here is imported."""

import importlib
import pkgutil

from lit_models.architectures.base import Architecture
from lit_models.architectures.encoder import Encoder
from lit_models.architectures.encoder_decoder import EncoderDecoder

__all__ = ["Architecture", "Encoder", "EncoderDecoder"]

for _file in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_file.name}")
