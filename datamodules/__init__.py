"""LightningDataModules: files in, packed batches out."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from datamodules.exports import *  # noqa: F403

__all__ = [  # noqa: F405
    "ClassificationDataModule",
    "DataError",
    "LabelledTextDataModule",
    "MaskedTextDataModule",
    "MultiLabelDataModule",
    "QnADataModule",
    "RegressionDataModule",
    "SpanCorruptionDataModule",
    "SummarizationDataModule",
    "TaggingDataModule",
    "TextDataModule",
    "TextToTextDataModule",
    "TranslationDataModule",
]


def __getattr__(name: str) -> Any:
    """These need torch, which serving an engine's folder does without."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from datamodules import exports

    globals().update({each: getattr(exports, each) for each in __all__})
    return globals()[name]
