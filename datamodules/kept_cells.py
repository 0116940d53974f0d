"""The cells of a row that go with its prediction. To JSON they are plain values, and a workbook sees what they were."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

MAX_DIGITS = 15
"""A workbook's number has this many significant digits."""
CONTINUED = " (past 32,767 characters)"
"""This ends the header of a column that has what did not fit into the cell on its left."""


class KeptName(str):
    """The name of a kept column in a record.

    Attributes:
        header: The name that the column has in its file.
        role: "input", "pair" or "target" if the task reads the column as that. Otherwise it is empty.
        is_untyped: Whether its file has only text, as CSV does, so that a number there is text too.
    """

    header: str
    role: str
    is_untyped: bool

    @classmethod
    def of(cls, name: str, header: str, role: str = "", is_untyped: bool = False) -> Self:
        """Make a name that knows its column."""
        kept_name = cls(name)
        kept_name.header = header
        kept_name.role = role
        kept_name.is_untyped = is_untyped
        return kept_name


class TypedText(str):
    """The text of a cell that holds a number, a date or a truth value.

    Attributes:
        value: What a workbook stores for it. A date is a number of days.
        number_format: How a workbook shows that, such as `000` or `yyyy-mm-dd`.
    """

    value: float | bool
    number_format: str

    @classmethod
    def of(cls, text: str, value: float | bool, number_format: str) -> Self:
        """Make a text that knows its value."""
        typed = cls(text)
        typed.value = value
        typed.number_format = number_format
        return typed


class SourceRow(NamedTuple):
    """A row of labelled data, whole.

    Attributes:
        cells: All of its cells.
        texts: Its input, and its second text or None. A row that is no example, such as an unlabelled one, has none.
        labels: The labels that it was read to have.
    """

    cells: dict[str, Any]
    texts: tuple[str, str | None] | None = None
    labels: tuple[str, ...] = ()


def dump_cells(cells: Mapping[str, Any]) -> str:
    """Write a row's kept cells as JSON, with all that their names and values know."""
    entries = []
    for name, cell in cells.items():
        column = [name.header, name.role, name.is_untyped] if isinstance(name, KeptName) else [name]
        typed = [cell.value, cell.number_format] if isinstance(cell, TypedText) else None
        entries.append([name, column, cell, typed])
    return json.dumps(entries)


def load_cells(text: str) -> dict[str, Any]:
    """Read what `dump_cells` has written."""
    cells: dict[str, Any] = {}
    for name, column, cell, typed in json.loads(text):
        cells[KeptName.of(name, *column)] = TypedText.of(cell, *typed) if typed else cell
    return cells
