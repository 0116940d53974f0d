"""Labels that mark an answer in a passage."""

from collections.abc import Iterator
from typing import Any, Protocol

from datamodules.batch import NO_ANSWER, Example
from datamodules.labels.answer_places import AnswerPlace, find_place
from datamodules.labels.base import CachedSplits, Labels
from datamodules.plural import counted
from datamodules.sources.answers import GivenAnswer, read_answers
from datamodules.sources.cells import BadRowError
from datamodules.sources.non_examples import is_unlabelled
from datamodules.sources.record import Record
from datamodules.tokens.cache import Summary
from datamodules.tokens.split import Split, percentiles, window_lines

_UNANSWERABLE = "no answer"


class AnswerHead(Protocol):
    """What these labels use of a module's head."""

    was_taught_no_answer: bool
    """Whether its training data has questions without an answer."""

    @property
    def allows_no_answer(self) -> bool:
        """Whether it may say that a passage has no answer."""


def _texts(answers: list[GivenAnswer]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(answer.text.strip() for answer in answers)) or ("",)


def _first_place(answers: list[GivenAnswer], record: Record) -> AnswerPlace:
    """Return the place of the first answer that has one. If none has, raise the first one's fault."""
    faults = []
    for answer in answers:
        try:
            return find_place(answer, record.pair or "", str(record.input))
        except BadRowError as fault:
            faults.append(fault)
    raise faults[0]


class AnswerSpanLabels(Labels):
    """A row is trained on the place of one answer, and scored against the texts of all.

    Args:
        entries: The data module's tokenised sources.
        no_answer_marks: The answers that mean that the passage has none.
    """

    kind = "answer"
    windowing = "spans"

    def __init__(self, entries: CachedSplits, no_answer_marks: tuple[str, ...]) -> None:
        self.no_answer_marks = no_answer_marks
        self._entries = entries
        self._head: AnswerHead | None = None

    def parse(self, record: Record) -> Record:
        """Return the row with an `AnswerPlace` as its `cell`, or with None and an empty target if it has no answer."""
        answers = self._answers(record)
        return record._replace(targets=_texts(answers), cell=_first_place(answers, record) if answers else None)

    def with_any_targets(self, record: Record) -> Record:
        """Return a row to predict for, with the texts of its answers if it has any that can be read."""
        try:
            has_answers = record.cell is not None and record.cell.answers is not None
            targets = _texts(self._answers(record)) if has_answers else ()
        except BadRowError:
            targets = ()
        return record._replace(targets=targets, cell=None)

    def _answers(self, record: Record) -> list[GivenAnswer]:
        if is_unlabelled(record.cell.answers, self.no_answer_marks):
            return []
        return read_answers(record.cell, record.pair or "")

    def count(self, record: Record, summary: Summary) -> None:
        if record.cell is None:
            summary.labels[_UNANSWERABLE] += 1
        elif record.cell.note:
            summary.note(record.cell.note)

    def connect(self, model: Any, stage: str) -> None:
        """Tell the head whether it will learn to give no answer. Held-out rows count, so that folds agree."""
        head: AnswerHead = model.head
        self._head = head
        entries = self._entries.filled("train") if stage == "fit" else []
        if any(entry.source_summary.labels[_UNANSWERABLE] for entry in entries):
            head.was_taught_no_answer = True

    def evaluation_warnings(self, name: str, split: Split) -> list[str]:
        count = split.summary.labels[_UNANSWERABLE]
        if not count or self._head is None or self._head.allows_no_answer:
            return []
        return [
            f"{name}: {count:,} of {split.summary.rows:,} questions have no answer, and this model always gives one. "
            "If it was trained on such questions, as in SQuAD 2, give --model.allow_no_answer true."
        ]

    def shown(self, example: Example, tokenizer: Any) -> str:
        if example.label == NO_ANSWER:
            return "(no answer in this window)"
        first, last = example.label
        return tokenizer.decode(example.input_ids[first : last + 1].tolist()).strip()

    def split_lines(self, split: Split, input_limit: int, target_limit: int | None) -> Iterator[str]:
        summary = split.summary
        size = counted(summary.rows, "question")
        if summary.labels[_UNANSWERABLE]:
            size += f" ({summary.labels[_UNANSWERABLE]:,} without an answer)"
        if len(split.examples) > summary.rows:
            size += f", of whose windows an epoch takes {len(split.examples):,}"
        elif len(split.examples) < summary.rows:
            size += f", which give {counted(len(split.examples), 'example')}"
        yield size
        yield f"input tokens: {percentiles(summary.input_lengths)}; {summary.cut_inputs:,} truncated at {input_limit:,}"
        yield from window_lines(summary)
        yield f"answer tokens: {percentiles(summary.target_lengths)}"
