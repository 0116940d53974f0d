"""Knows the rows of a labelled table that are no examples: those marked as unlabelled, and a last row of totals."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from datamodules.sources.record import Record
from datamodules.sources.text import CutOffError

_WHOLE_NUMBER_WITH_POINT = re.compile(r"(?P<whole>-?\d+)\.0+")
_TOTAL = re.compile(r"(grand |sub)?totals?|sum|average|mean|count|summe|gesamt|合计|总计", re.IGNORECASE)
_NUMBER = re.compile(r"[^\w]*\d[\d.,' ]*[^\w]*")


def _as_mark(value: Any) -> str:
    """Return the form in which a label is compared with a mark. pandas turns -1 into -1.0 beside an empty cell."""
    text = "" if value is None else str(value).strip().casefold()
    match = _WHOLE_NUMBER_WITH_POINT.fullmatch(text)
    return match["whole"] if match else text


def unlabelled_marks(given: Any) -> tuple[str, ...]:
    """Return the marks that `--data.unlabelled` lists. A null among them stands for that word and for an empty cell."""
    if given is None:
        return ()
    values: Iterable[Any] = given if isinstance(given, list | tuple) else [given]
    marks = {_as_mark(value) for value in values}
    return tuple(sorted(marks | {"null"} if None in values else marks))


def is_unlabelled(cell: Any, marks: Collection[str]) -> bool:
    """Return whether a target's cell is one of the marks, or a list of that mark alone."""
    if isinstance(cell, list):
        return len(cell) == 1 and _as_mark(cell[0]) in marks
    return _as_mark(cell) in marks


def _is_row_of_totals(last: Record, before: Record) -> bool:
    """Return whether a table's last row sums up the others. In a list of single words, "total" is one more word."""
    if not _TOTAL.fullmatch(str(last.input).strip(" :")) or len(last.targets) != 1:
        return False
    return bool(_NUMBER.fullmatch(last.targets[0])) and len(str(before.input).split()) > 1


def without_totals(records: Iterable[Record], bad_row: Callable[[str, str], None]) -> Iterator[Record]:
    """Yield the records of a table. If the last one sums up the others, give its place and its fault to `bad_row`."""
    before = None
    last = None
    try:
        for record in records:
            if last is not None:
                yield last
            before = last
            last = record
    except CutOffError:
        if last is not None:
            yield last
        raise
    if last is not None and before is not None and _is_row_of_totals(last, before):
        bad_row(last.place, f"the last row, {last.input!r}, sums up the others and is no example")
    elif last is not None:
        yield last
