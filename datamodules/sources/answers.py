"""Reads the answers to a question with their offsets, in the forms that files have them in."""

import re
from itertools import zip_longest
from typing import Any, NamedTuple

from datamodules.sources.cells import BadRowError, cell_text
from datamodules.sources.lists import as_list
from datamodules.sources.spans import STARTS
from datamodules.sources.table import Row

START_NAMES = ("answer_start", *STARTS)
"""The names of an answer's offset, as a column or as a field of the answer."""
_LIST = r"""\[(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^\]'"])*+\]"""
# pandas writes the answers of a Hugging Face data set into CSV as {'text': array([...]), 'answer_start': array([...])}.
_PRINTED_FIELD = re.compile(rf"""['"](text|answer_start)['"]:\s*(?:array\()?({_LIST})""")
_OFFSET = re.compile(r"\s*(-?\d+)(?:\.0*)?\s*")


class AnswerCells(NamedTuple):
    """A row's cell of answers, and its cell of their offsets if it has one."""

    answers: Any
    starts: Any


class GivenAnswer(NamedTuple):
    """An answer as its file has it. `start` is None if the file gives no offset."""

    text: str
    start: int | None


def with_answer_texts(row: Row) -> Row:
    """Copy a row's `answers.text` to `answers`, which is where a row with an empty list of such objects has it."""
    if not isinstance(row.cells, dict):
        return row
    texts = {name: row.cells[f"{name}.text"] for name in ("answer", "answers") if f"{name}.text" in row.cells}
    return row._replace(cells=row.cells | texts) if texts else row


def _offset(cell: Any) -> int | None:
    text = cell_text(cell)
    if not text.strip():
        return None
    match = _OFFSET.fullmatch(text)
    if match is None:
        raise BadRowError(f"the answer's offset {text!r:.40} is no whole number (see --data.start_column)")
    return int(match[1])


def _items(cell: Any) -> list[Any]:
    items = as_list(cell)
    return [cell] if items is None else items


def _as_lists(cells: AnswerCells, passage: str) -> tuple[list[Any], list[Any]]:
    """Return the texts of the answers, and their offsets."""
    answers = cells.answers
    if isinstance(answers, str):
        if answers.strip() != "[]" and answers in passage:  # A quote such as (1999) only looks like a list.
            return [answers], _items(cells.starts)
        fields = {name: _items(printed) for name, printed in _PRINTED_FIELD.findall(answers)}
        if answers.lstrip().startswith("{") and "text" in fields:
            return fields["text"], fields.get("answer_start", [])
    items = _items(answers)
    if not items or not all(isinstance(item, dict) for item in items):
        return items, _items(cells.starts)
    starts = [next((item[name] for name in START_NAMES if name in item), None) for item in items]
    return [item.get("text") for item in items], starts


def read_answers(cells: AnswerCells, passage: str) -> list[GivenAnswer]:
    """Return a row's answers. An empty list says that its passage has none. Raise if it does not say either."""
    texts, starts = _as_lists(cells, passage)
    if not texts:
        return []
    pairs = zip_longest(texts, starts[: len(texts)])
    answers = [GivenAnswer(cell_text(text), _offset(start)) for text, start in pairs]
    filled = [answer for answer in answers if answer.text.strip()]
    if not filled and answers[0].start != -1:  # Many tables mark a question without an answer by that offset.
        raise BadRowError(
            "the answer is empty (if that means that the passage has none, give --data.no_answer '[null]')"
        )
    return filled
