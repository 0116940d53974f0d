"""Data for extractive question answering, where each answer is a stretch of its passage."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from datamodules.batching.examples import Examples
from datamodules.contract import Model
from datamodules.encoding.text import TextEncoder
from datamodules.errors import DataError, require_at_least
from datamodules.labelled_text import LabelledTextDataModule
from datamodules.labels.answer_spans import AnswerSpanLabels
from datamodules.qna import QnADataModule
from datamodules.sources.answers import START_NAMES
from datamodules.sources.groups import group_hash
from datamodules.sources.kept import FIELDS_OF_AN_ANSWER, apart_from
from datamodules.sources.non_examples import unlabelled_marks
from datamodules.sources.reader import Reader
from datamodules.sources.record import Record
from datamodules.sources.roles import Role
from datamodules.sources.table import Shard
from datamodules.tokens.building import RecordEncoder
from datamodules.tokens.cache import Encoded, Stored
from datamodules.tokens.question_encoding import encode_questions
from datamodules.tokens.questions import QuestionExamples, TrainingWindows
from datamodules.tokens.tokenizing import RowFormat, ThreadLocalTokenizer

_PASSAGE_NAMES = (("context", "passage", "paragraph"), ("document", "article", "story", "text", "content"))
_ANSWER_NAMES = (("answer", "answers"), QnADataModule.target_names)
_START_NAMES = tuple(f"{owner}{name}" for owner in ("", "answers.", "answer.") for name in START_NAMES)
_FEWEST_TOKENS = 4


class ExtractiveQADataModule(LabelledTextDataModule):
    """Reads questions, each with a passage and the answers that are quoted from it.

    `input_column` names the column of the questions, `pair_column` that of the passages, and `target_column` that of
    the answers.
    """

    file_options = (*LabelledTextDataModule.file_options, "start_column")

    def __init__(
        self,
        start_column: int | str | None = None,
        no_answer: list[str | None] | str | None = None,
        other_windows: int = 2,
        **kwargs: Any,
    ) -> None:
        """Set up the data. It may be a file of SQuAD 1 or 2, or any table.

        Args:
            start_column: The column that has the character offset of each answer in its passage, by its name or its
                position from 0. By default it is a column with a name such as `answer_start`. If there is none, each
                answer is searched for in its passage.
            no_answer: The answers that mean that the passage has no answer, such as `[unknown, null]`. `null` stands
                for an empty cell. By default only an empty list of answers means that, or an empty answer with the
                offset -1.
            other_windows: The number of windows without the answer that an epoch trains on, for each question whose
                passage is read in several windows. They are drawn anew in each epoch.
            **kwargs: The options of `LabelledTextDataModule`.
        """
        super().__init__(**kwargs)
        require_at_least(0, other_windows=other_windows)
        if self.read_settings.options.template:
            raise DataError(
                "An answer's place belongs to one column's text. Leave out --data.input_template, and name the "
                "columns with --data.input_column and --data.pair_column."
            )
        self.read_settings.keep_columns = apart_from(FIELDS_OF_AN_ANSWER, self.read_settings.keep_columns)
        self.start_column = start_column
        self.other_windows = other_windows
        self.labels = AnswerSpanLabels(self.entries, unlabelled_marks(no_answer))

    def connect(self, model: Model, stage: str) -> None:
        """Refuse a limit that leaves no room for a question and a passage, before anything is tokenised."""
        fewest = TextEncoder(model.tokenizer, self.max_input_length).frame(2).length + _FEWEST_TOKENS
        if self.max_input_length < fewest:
            raise DataError(f"--data.max_input_length must be at least {fewest}, for a question and its passage.")
        super().connect(model, stage)

    def input_format(self) -> dict[str, Any]:
        return super().input_format() | {"pairs": True}

    def roles(self, split: str) -> list[Role]:
        question = Role("input", usual=(QnADataModule.input_names,), given=self.input_column, general=False)
        passage = Role("pair", usual=_PASSAGE_NAMES, given=self.pair_column)
        has_given_starts = split == "train" and self.start_column is not None
        start = Role("start", usual=(_START_NAMES,), given=self.start_column, optional=not has_given_starts)
        answer = Role(
            "target",
            usual=_ANSWER_NAMES,
            given=self.target_column,
            optional=split == "predict",
            foreign=("title",),
            holds="answers",
        )
        return [question, passage, start, answer]

    def records(self, split: str, shards: list[Shard], reader: Reader) -> Iterator[Record]:
        """Yield the rows. The questions on one passage are a group, unless the user has named another."""
        group_of_passage = lru_cache(maxsize=1)(group_hash)
        for record in super().records(split, shards, reader):
            if split == "predict":
                record = self.labels.with_any_targets(record)
            elif record.group is None and reader.splitting.finds_groups:
                record = record._replace(group=group_of_passage(record.pair or ""))
            yield record

    def reader(self, split: str) -> Reader:
        """Return a reader that refuses a file of single texts."""
        reader = super().reader(split)
        reader.options = replace(reader.options, has_pairs=True)
        return reader

    def encoder(self, split: str) -> RecordEncoder:
        """Add to the cache's key what decides which rows have no answer."""
        encoder = super().encoder(split)
        return replace(encoder, settings=(encoder.settings, self.labels.no_answer_marks))

    def encode(
        self, split: str, records: Sequence[Record], tokenizers: ThreadLocalTokenizer, row_format: RowFormat
    ) -> Encoded:
        return encode_questions(records, tokenizers, row_format)

    def examples(self, split: str, stored: list[Stored]) -> Examples:
        limit = self.max_input_length
        frame = TextEncoder(self.tokenizer, limit).frame(2)
        if split == "train":
            return TrainingWindows(stored[0], frame, limit, self.other_windows, self.seed)
        return QuestionExamples(stored[0], frame, limit, is_labelled=split != "predict")
