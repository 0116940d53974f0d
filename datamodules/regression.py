"""Data for regression."""

from typing import Any, Literal

from datamodules.labelled_text import LabelledTextDataModule
from datamodules.labels.numbers import NumberLabels


class RegressionDataModule(LabelledTextDataModule):
    """Reads texts, or pairs of texts, each with a number to predict."""

    target_names = ("score", "rating", "value", "price", "similarity", "stars", "label", "labels", "y")
    file_options = (*LabelledTextDataModule.file_options, "decimal_mark")

    def __init__(self, decimal_mark: Literal["point", "comma"] | None = None, **kwargs: Any) -> None:
        """Set up the data. The numbers may be on any scale.

        Args:
            decimal_mark: The mark that stands before the decimals of a number. With `point`, 1.250 is one and a
                quarter, and with `comma`, 1,250 is. By default it is inferred, and training data that could be read
                either way is an error.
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
