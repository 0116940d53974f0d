"""Rows of a text, or a pair of texts, and a label that an encoder's head gives."""

from functools import cached_property
from typing import Any, ClassVar

from datamodules.base import TextDataModule
from datamodules.errors import DataError
from datamodules.sources.roles import GENERAL_NAMES, Role
from datamodules.sources.text import TextFile

_INPUT_NAMES = (
    ("text", "sentence"),
    ("sentence1", "premise", "review", "content", "message", "utterance", "tweet", "question"),
)
_PAIR_NAMES = (
    ("sentence2", "hypothesis", "text_pair", "text2", "question", "question2", "#2_string"),
    "For sentence pairs, give --data.pair_column.",
)


class LabelledTextDataModule(TextDataModule):
    """A task gives its `labels`, and the usual names of their column."""

    target_names: ClassVar[tuple[str, ...]] = ()
    label_files: ClassVar[tuple[str, ...]] = ()
    """The names of a file in a training folder that has a label's name on each line."""

    def __init__(
        self, target_column: int | str | None = None, pair_column: int | str | None = None, **kwargs: Any
    ) -> None:
        """Reads texts or pairs of texts, each with its label.

        Args:
            target_column: The labels: a name, or a position from 0. Inferred when absent.
            pair_column: The second text of a sentence pair: a name, or a position from 0.
            **kwargs: The options of `TextDataModule`.
        """
        super().__init__(**kwargs)
        if pair_column is not None and self.options.template:
            raise DataError("--data.input_template builds one text. Put both in it, and leave out --data.pair_column.")
        self.target_column = target_column
        self.pair_column = pair_column

    def input_format(self) -> dict[str, Any]:
        return super().input_format() | {"pairs": self.pair_column is not None}

    def roles(self, split: str) -> list[Role]:
        """A text, the second text if there are pairs, and a label, which prediction does without."""
        pair = [] if self.pair_column is None else [Role("pair", given=self.pair_column)]
        names = (self.target_names, GENERAL_NAMES["target"], ("gold_label", "is_duplicate", "quality"))
        label = Role("target", names, self.target_column, optional=split == "predict", classes=True)
        texts = (*_INPUT_NAMES, GENERAL_NAMES["input"], ("#1_string", "question1", "comment_text"))
        return [Role("input", texts, self.input_column, partners=_PAIR_NAMES), *pair, label]

    @cached_property
    def _listed_labels(self) -> list[str]:
        file = self.sources.take_aside(self.label_files) if self.label_files else None
        if file is None or file.path is None:
            return []
        names = [line.strip() for line in TextFile(file.path, file.name, self.options.encoding).lines() if line.strip()]
        if len(set(names)) < max(len(names), 2):
            raise DataError(f"{file.name} names the labels, so it needs at least two lines, and each only once.")
        return names

    def listed_labels(self) -> list[str]:
        return self._listed_labels
