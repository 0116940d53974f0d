"""Rows of a text, or a pair of texts, and a label that an encoder's head gives."""

from dataclasses import replace
from typing import Any, ClassVar

from datamodules.base import TextDataModule
from datamodules.errors import DataError
from datamodules.labels.listed import ListedLabels
from datamodules.sources.non_examples import unlabelled_marks
from datamodules.sources.roles import GENERAL_NAMES, Role, normal_name

# The usual names of a column come in groups, and an earlier group wins over a later one.
_INPUT_NAMES = (
    ("text", "sentence"),
    ("sentence1", "premise", "review", "content", "message", "utterance", "tweet", "question"),
    GENERAL_NAMES["input"],
    ("#1_string", "question1", "comment_text"),
)
_RARE_TARGET_NAMES = ("gold_label", "is_duplicate", "quality", "cats", "answer")
_PAIR_NAMES = (
    "sentence2", "hypothesis", "text_pair", "text2", "question", "question2", "#2_string", "passage", "context",
)  # fmt: skip
_PAIR_ADVICE = "For sentence pairs, give --data.pair_column."


class LabelledTextDataModule(TextDataModule):
    """Reads texts, or pairs of texts, each with a label for an encoder to predict.

    This is the base class of the data for classification, regression, tagging and extractive question answering. A task
    sets `labels` and `target_names`.

    Attributes:
        listed_labels: The label names that one of the `label_files` lists, for the task's `labels` to use.
    """

    target_names: ClassVar[tuple[str, ...]] = ()
    """The names that the column of the labels usually has."""
    label_files: ClassVar[tuple[str, ...]] = ()
    """The names under which a training folder may have a file with a label's name on each line."""

    def __init__(
        self,
        target_column: int | str | None = None,
        pair_column: int | str | None = None,
        unlabelled: list[int | float | str | None] | int | float | str | None = None,
        **kwargs: Any,
    ) -> None:
        """Set up the data, with the columns of its labels and second texts.

        Args:
            target_column: The column of the labels, numbers or answers, by its name or its position from 0. By default
                it is inferred from the names and the content of the columns.
            pair_column: The column of the second text of a sentence pair, by its name or its position from 0. By
                default a second text is read if a column has a usual name for one, such as `sentence2` or `hypothesis`,
                or if just two columns hold sentences and their names say nothing. Tagging takes no pairs.
            unlabelled: The labels that mean that a row has no label, such as `[-1, N/A]`. `null` in the list stands for
                an empty cell. Such rows are left out, and counted. By default no row is left out, and a missing class
                or number is an error.
            **kwargs: The options of `TextDataModule`.
        """
        super().__init__(**kwargs)
        if pair_column is not None and self.read_settings.options.template:
            raise DataError("--data.input_template builds one text. Put both in it, and leave out --data.pair_column.")
        self.read_settings.options = replace(self.read_settings.options, unlabelled=unlabelled_marks(unlabelled))
        self.target_column = target_column
        self.pair_column = pair_column
        self.listed_labels = ListedLabels(self.sources, self.label_files, self.read_settings.options.encoding)

    def input_format(self) -> dict[str, Any]:
        has_pairs = self.pair_column is not None or bool(self.read_settings.options.has_pairs)
        return super().input_format() | {"pairs": has_pairs}

    def roles(self, split: str) -> list[Role]:
        """Return a text, a second text if there are pairs, and a label, which prediction does without."""
        learned_pair = self.read_settings.column_names.get("pair")
        pair_names = (*_PAIR_NAMES, normal_name(learned_pair)) if learned_pair else _PAIR_NAMES
        text = Role("input", usual=_INPUT_NAMES, given=self.input_column, partners=(pair_names, _PAIR_ADVICE))
        label = Role(
            "target",
            usual=(self.target_names, GENERAL_NAMES["target"], _RARE_TARGET_NAMES),
            given=self.target_column,
            optional=split == "predict",
            classes=True,
        )
        if self.pair_column is None:
            return [text if self.read_settings.options.template else replace(text, second_text="pair"), label]
        return [text, Role("pair", given=self.pair_column), label]
