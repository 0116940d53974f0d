"""LightningModules: a batch in; loss, metrics and predictions out."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lit_models.exports import *  # noqa: F403

__all__ = [  # noqa: F405
    "T5MLM",
    "BertClassifier",
    "BertMLM",
    "DivergedError",
    "EncoderModule",
    "ModelError",
    "MultiLabelClassifier",
    "Regressor",
    "Seq2SeqModule",
    "Summarizer",
    "T5QnA",
    "Tagger",
    "Task",
    "TextModule",
    "Translator",
    "specialization_metric",
]


def __getattr__(name: str) -> Any:
    """These need torch, which serving an engine's folder does without."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from lit_models import exports

    globals().update({each: getattr(exports, each) for each in __all__})
    return globals()[name]
