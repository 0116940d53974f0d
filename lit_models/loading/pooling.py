"""Finds out how a pretrained encoder was trained to turn the states of its tokens into one."""

import json
from pathlib import Path
from typing import Literal

from transformers.utils import cached_file

from lit_models.errors import ModelError
from lit_models.loading.backbone import Backbone

Pooling = Literal["first", "mean"]

_SENTENCE_TRANSFORMERS_FILE = "1_Pooling/config.json"


def _pooling_of_sentence_encoder(backbone: Backbone) -> Pooling | None:
    """Read the pooling that Sentence Transformers has saved beside the model, if there is any."""
    try:
        path = cached_file(backbone.pretrained, _SENTENCE_TRANSFORMERS_FILE, revision=backbone.commit)
    except OSError:
        return None
    try:
        saved = json.loads(Path(path).read_bytes())
    except ValueError:
        raise ModelError(f"{path} is damaged. Mend it, or give --model.pooling.") from None
    if saved.get("pooling_mode_mean_tokens") or saved.get("pooling_mode") == "mean":
        return "mean"
    if saved.get("pooling_mode_cls_token") or saved.get("pooling_mode") == "cls":
        return "first"
    return None


def trained_pooling(backbone: Backbone) -> Pooling | None:
    """Return the pooling of a classifier or of a sentence encoder. Any other model was not trained for one."""
    if backbone.from_scratch:
        return None
    config = backbone.config
    if any(name.endswith("ForSequenceClassification") for name in config.architectures or ()):
        return backbone.architecture.pooling
    return _pooling_of_sentence_encoder(backbone)
