"""Data for multi-label classification."""

from dataclasses import replace
from typing import Any

from datamodules.labelled_text import LabelledTextDataModule
from datamodules.labels.label_sets import LabelSets
from datamodules.sources.roles import Role
from datamodules.tokens.building import RecordEncoder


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
