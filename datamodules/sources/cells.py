"""Turns a cell of any type into text."""

import math
import re
from typing import Any

from datamodules.sources.table import Row
from datamodules.sources.text import MAX_CELL

_SURROGATE = re.compile("[\ud800-\udfff]")


class BadRowError(Exception):
    """A row cannot be used. The reader adds the file and the line, and then stops or skips the row."""

    advice = ""
    """A sentence that names the way out, where there is a better one than to mend or to skip the row."""


class EmptyLabelError(BadRowError):
    """A row of labelled data has no label."""

    advice = "To leave out the rows that have no label, give --data.unlabelled '[null]'."


class StoredNumber(str):
    """The text of a cell that its file stores as a number. A point in it is therefore a decimal point."""


class UncalculatedFormula(str):
    """Stands for a workbook's formula whose value the file does not have."""


def cell_text(value: Any) -> str:
    """Return the text of a cell that holds a single value, and raise `BadRowError` for any other."""
    if isinstance(value, str):
        if len(value) > MAX_CELL:
            raise BadRowError(f"a cell of over {MAX_CELL // 2**20} million characters, the limit")
        if not value.isascii() and _SURROGATE.search(value):
            raise BadRowError("half of a UTF-16 surrogate pair, which is no character")
        return value
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list | dict | bytes):
        raise BadRowError(f"a cell holds {type(value).__name__} data where text is needed")
    return str(value)


def _are_single_words(parts: list[str]) -> bool:
    if len(parts) < 2 or any(len(part.split()) > 1 for part in parts):
        return False
    # In a script without spaces, a whole sentence looks like one word.
    return any(part.isascii() for part in parts)


def running_text(value: Any, allow_words: bool = False) -> str:
    """Return the text of a cell that holds a single value or a list of sentences.

    A list of words or token ids is probably another task's data, so it is a bad row unless `allow_words` is set.
    """
    if not isinstance(value, list):
        return cell_text(value)
    parts = [cell_text(part) for part in value]
    if not allow_words and _are_single_words(parts):
        raise BadRowError("a cell holds a list of words or numbers where text is needed")
    return cell_text(" ".join(parts))


def cell_preview(value: Any) -> str:
    """Return a cell as text, for judging what its column holds. Unlike `cell_text`, this never raises."""
    if value is None:
        return ""
    if not isinstance(value, list | dict):
        return str(value)[:1000]
    if not value:
        return ""
    strings = [item for item in value if isinstance(item, str)]
    return " ".join(strings) or "..."


def is_empty(row: Row) -> bool:
    """Return whether a row was parsed and all of its cells are blank."""
    if row.fault:
        return False
    cells = row.cells.values() if isinstance(row.cells, dict) else row.cells
    for cell in cells:
        if isinstance(cell, str):
            if cell.strip():
                return False
        elif cell is not None:
            return False
    return True
