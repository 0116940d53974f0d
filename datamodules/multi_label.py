"""Data for multi-label classification."""

from dataclasses import replace
from typing import Any

from datamodules.base import EncodeRecords
from datamodules.labelled_text import LabelledTextDataModule
from datamodules.labels.label_sets import LabelSets
from datamodules.sources.roles import Role


class MultiLabelDataModule(LabelledTextDataModule):
    """Rows of a text, or a pair of texts, and any number of labels."""

    target_names = ("labels", "label", "tags", "categories", "classes", "topics", "genres", "emotions", "category")
    label_files = ("labels.txt", "classes.txt")

    def __init__(
        self,
        target_column: int | str | list[int | str] | None = None,
        label_separator: str | None = None,
        **kwargs: Any,
    ) -> None:
        """Reads texts or pairs of texts, each with a set of labels that may be empty.

        Args:
            target_column: The labels: a name, or a position from 0; or a list of columns of 0 or 1,
                one for each label. Inferred when absent.
            label_separator: Between the labels of one cell: any text, or space, comma, semicolon or bar.
                Inferred when absent.
            **kwargs: The options of `LabelledTextDataModule`.
        """
        super().__init__(None if isinstance(target_column, list) else target_column, **kwargs)
        self.flag_columns = tuple(target_column) if isinstance(target_column, list) else ()
        self.labels = LabelSets(self, label_separator)

    def roles(self, split: str) -> list[Role]:
        *texts, label = super().roles(split)
        return [*texts, replace(label, holds="set", flags=self.flag_columns)]

    def encoder(self, split: str) -> tuple[EncodeRecords, object]:
        encode, settings = super().encoder(split)
        return encode, (settings, self.labels.separator)
