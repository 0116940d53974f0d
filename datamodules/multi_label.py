"""Data for multi-label classification."""

from dataclasses import replace
from typing import Any

from datamodules.labelled_text import LabelledTextDataModule
from datamodules.labels.label_sets import LabelSets
from datamodules.sources.roles import Role
from datamodules.tokens.building import RecordEncoder


class MultiLabelDataModule(LabelledTextDataModule):
    """Reads texts, or pairs of texts, each with any number of labels."""

    target_names = ("labels", "label", "tags", "categories", "classes", "topics", "genres", "emotions", "category")
    label_files = ("labels.txt", "classes.txt")

    def __init__(
        self,
        target_column: int | str | list[int | str] | None = None,
        label_separator: str | None = None,
        **kwargs: Any,
    ) -> None:
        """Set up the data. A row's labels may be a list, one cell with a separator, or a column for each label.

        Args:
            target_column: The column of the labels, by its name or its position from 0. If each label has its own
                column of 0 and 1, give the list of those columns. By default it is inferred from the names and the
                content of the columns.
            label_separator: The text between two labels in one cell, or one of the names `space`, `comma`, `semicolon`
                and `bar`. By default it is inferred from the cells.
            **kwargs: The options of `LabelledTextDataModule`.
        """
        flag_columns: tuple[int | str, ...] = ()
        if isinstance(target_column, list):
            flag_columns = tuple(target_column)
            target_column = None
        super().__init__(target_column, **kwargs)
        self.flag_columns = flag_columns
        self.labels = LabelSets(self.entries, self.listed_labels, label_separator)

    def roles(self, split: str) -> list[Role]:
        *texts, label = super().roles(split)
        return [*texts, replace(label, holds="set", flags=self.flag_columns)]

    def encoder(self, split: str) -> RecordEncoder:
        """Add the separator to the cache's key, since the cache keeps labels already split."""
        encoder = super().encoder(split)
        return replace(encoder, settings=(encoder.settings, self.labels.separator))
