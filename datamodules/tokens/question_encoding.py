"""Tokenises questions with their passages and answers into the columns of the cache."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from datamodules.encoding.questions import Passage, Question, QuestionEncoder
from datamodules.sources.record import Record
from datamodules.tokens.cache import Encoded, Summary
from datamodules.tokens.tokenizing import RowFormat, ThreadLocalTokenizer, content_of, row_hash

_NUMBERS = pa.list_(pa.int32())
_SCHEMA = pa.schema(
    {
        "input": pa.string(),
        "targets": pa.list_(pa.string()),
        "input_hash": pa.uint64(),
        "question_ids": _NUMBERS,
        "passage_row": pa.int32(),  # The row of this record batch that has the passage, in the next three columns.
        "passage": pa.string(),
        "passage_ids": _NUMBERS,
        "passage_spans": _NUMBERS,  # The start and the end of the first token, then of the second, and so on.
        "width": pa.int32(),
        "starts": _NUMBERS,
        "answer": _NUMBERS,  # Its first and its last token in the passage, or nothing.
        "answer_starts": _NUMBERS,
        "other_starts": _NUMBERS,
        "truncated": pa.bool_(),
        "teaches": pa.bool_(),
    }
)


class _Lesson(NamedTuple):
    """The windows of a question that may be trained on, each given by the token at which it starts.

    Attributes:
        answer_starts: Those that hold the whole answer.
        other_starts: Those that hold nothing of it. A window with a part of the answer is in neither list.
    """

    answer_starts: list[int]
    other_starts: list[int]


def _answer_tokens(passage: Passage, start: int, end: int) -> range:
    """Return the tokens that have some of an answer's characters. There are none if the tokenizer drops them all."""
    tokens = np.flatnonzero((passage.spans[:, 1] > start) & (passage.spans[:, 0] < end))
    return range(tokens[0], tokens[-1] + 1) if len(tokens) else range(0)


def _lesson(question: Question, answer: range | None, slides: bool) -> _Lesson:
    if answer is None:
        return _Lesson([], question.starts)
    if not answer:
        return _Lesson([], [])
    width = question.width
    answer_starts = [start for start in question.starts if start <= answer.start and answer.stop <= start + width]
    if not answer_starts and slides and len(answer) <= width:
        # The answer is longer than the overlap and lies across a cut, so it gets a window of its own.
        answer_starts = [max(0, answer.start - (width - len(answer)) // 2)]
    if not answer_starts:
        return _Lesson([], [])
    other_starts = [start for start in question.starts if answer.stop <= start or start + width <= answer.start]
    return _Lesson(answer_starts, other_starts)


def _count(question: Question, answer: range | None, limit: int, summary: Summary) -> None:
    summary.input_lengths[str(question.length)] += 1
    summary.cut_inputs += question.truncated
    if answer:
        summary.target_lengths[str(len(answer))] += 1
    if len(question.starts) > 1:
        summary.long_inputs += 1
        summary.windows += len(question.starts)
        summary.tokens_past_limit += question.length - limit


def _content(records: Sequence[Record]) -> bytes:
    """Return what the fingerprint is a hash of. A hash stands for each passage, which many rows may repeat."""
    digests = {text: hashlib.sha256(text.encode()).hexdigest() for text in {record.pair or "" for record in records}}
    rows = []
    for record in records:
        place = "" if record.cell is None else f" {record.cell.start} {record.cell.end}"
        rows.append(record._replace(pair=digests[record.pair or ""] + place))
    return content_of(rows)


def encode_questions(records: Sequence[Record], tokenizers: ThreadLocalTokenizer, row_format: RowFormat) -> Encoded:
    """Tokenise each question, and each passage once. A record's `cell` is the place of its answer, or None."""
    slides = row_format.windowing is not None
    encoder = QuestionEncoder(tokenizers.get(), row_format.input_limit, row_format.as_text, slides)
    texts = [(str(record.input), record.pair or "") for record in records]
    summary = Summary(rows=len(records))
    row_of_passage: dict[str, int] = {}
    columns: dict[str, list[Any]] = defaultdict(list)
    for row, (record, (text, passage), question) in enumerate(zip(records, texts, encoder(texts), strict=True)):
        place = record.cell
        answer = None if place is None else _answer_tokens(question.passage, place.start, place.end)
        lesson = _lesson(question, answer, slides)
        has_passage = row_of_passage.setdefault(passage, row) == row
        cells = {
            "input": text,
            "targets": record.targets,
            "input_hash": row_hash(text, passage),
            "question_ids": question.ids,
            "passage_row": row_of_passage[passage],
            "passage": passage if has_passage else "",
            "passage_ids": question.passage.ids if has_passage else [],
            "passage_spans": question.passage.spans.ravel() if has_passage else [],
            "width": question.width,
            "starts": question.starts,
            "answer": [answer[0], answer[-1]] if answer else [],
            "answer_starts": lesson.answer_starts,
            "other_starts": lesson.other_starts,
            "truncated": question.truncated,
            "teaches": bool(lesson.answer_starts or lesson.other_starts),
        }
        for name, cell in cells.items():
            columns[name].append(cell)
        _count(question, answer, row_format.input_limit, summary)

    summary.untrained_rows = columns["teaches"].count(False)
    summary.unknown_chars = tokenizers.unknown_chars(columns["input"], columns["question_ids"])
    summary.unknown_chars += tokenizers.unknown_chars(columns["passage"], columns["passage_ids"])
    return Encoded(pa.RecordBatch.from_pydict(columns, _SCHEMA), summary, _content(records))
