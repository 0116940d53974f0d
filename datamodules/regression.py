"""Data for regression."""

from typing import Any, Literal

from datamodules.labelled_text import LabelledTextDataModule
from datamodules.labels.numbers import NumberLabels


class RegressionDataModule(LabelledTextDataModule):
    """Rows of a text, or a pair of texts, and a number."""

    target_names = ("score", "rating", "value", "price", "similarity", "stars", "label", "labels", "y")
    file_options = (*LabelledTextDataModule.file_options, "decimal_mark")

    def __init__(self, decimal_mark: Literal["point", "comma"] | None = None, **kwargs: Any) -> None:
        """Reads texts or pairs of texts, each with a number on any scale.

        Args:
            decimal_mark: Whether 1,250 is one and a quarter (comma) or 1.250 is (point). Inferred when absent.
            **kwargs: The options of `LabelledTextDataModule`.
        """
        super().__init__(**kwargs)
        self.labels = NumberLabels(self.entries, decimal_mark)

    def load(self, stage: str) -> None:
        """Load the splits, without a decimal mark that was given for an earlier file.

        A later file shows its own mark. Where it does not, the model knows the mark of its training data.
        """
        if any("decimal_mark" in inherited for inherited in self.read_settings.later_files.values()):
            self.labels.given_mark = None
        super().load(stage)
