"""Data for text classification."""

from functools import cached_property

from datamodules.labelled_text import LabelledTextDataModule
from datamodules.labels.classes import ClassLabels


class ClassificationDataModule(LabelledTextDataModule):
    """Reads texts, or pairs of texts, each with one class.

    It takes the options of `LabelledTextDataModule`.
    """

    target_names = ("label", "labels", "category", "class", "intent", "sentiment")

    @cached_property
    def labels(self) -> ClassLabels:
        return ClassLabels(self.entries, self.listed_labels)

    @property
    def label_names(self) -> list[str]:
        """The names of the classes by id: the model's if it has them, or else those in the training data."""
        return self.labels.names
