"""Rows of a text, or a pair of texts, and a label that an encoder's head gives."""

from typing import Any, ClassVar

from datamodules.base import TextDataModule
from datamodules.sources.roles import Role

_INPUT_NAMES = (
    ("text", "sentence"),
    ("sentence1", "premise", "review", "content", "message", "utterance", "tweet", "question"),
)
_PAIR_NAMES = (
    ("sentence2", "hypothesis", "text_pair", "text2", "question", "question2"),
    "For sentence pairs, give --data.pair_column.",
)


class LabelledTextDataModule(TextDataModule):
    """A task gives its `labels`, and the usual names of their column."""

    target_names: ClassVar[tuple[str, ...]] = ()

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
        self.target_column = target_column
        self.pair_column = pair_column

    def input_format(self) -> dict[str, Any]:
        return super().input_format() | {"pairs": self.pair_column is not None}

    def roles(self, split: str) -> list[Role]:
        """A text, the second text if there are pairs, and a label, which prediction does without."""
        pair = [] if self.pair_column is None else [Role("pair", given=self.pair_column)]
        label = Role("target", (self.target_names,), self.target_column, optional=split == "predict", classes=True)
        return [Role("input", _INPUT_NAMES, self.input_column, partners=_PAIR_NAMES), *pair, label]
