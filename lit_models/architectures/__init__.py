"""A file for each model family: how it runs packed, its positions and its head. Every file here is imported."""

from datamodules.subclasses import import_modules
from lit_models.architectures.base import Architecture
from lit_models.architectures.encoder import Encoder
from lit_models.architectures.encoder_decoder import EncoderDecoder

__all__ = ["Architecture", "Encoder", "EncoderDecoder"]

import_modules(__name__)
