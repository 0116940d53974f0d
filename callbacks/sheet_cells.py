"""Turns a value into what a workbook's cell can hold, and measures the cells of a column."""

import datetime
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from datamodules.kept_cells import MAX_DIGITS, TypedText

MAX_CHARACTERS = 32_767
"""Excel counts them in UTF-16, where an emoji is two."""
SEPARATOR = " | "
"""This stands between the items of a list. The reader of sets of labels splits at it."""

_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]*")
_DECIMAL_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)\.[0-9]+")
_MAY_BE_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")
_DATE = re.compile(r"(19|[2-9][0-9])[0-9]{2}-[0-9]{2}-[0-9]{2}( [0-9]{2}:[0-9]{2}:[0-9]{2})?")
_NUMBER_KINDS = {"whole", "decimal", "decimal or thousands"}

Cell = str | list[Any]
"""A text, or a value with its number format. It is a list so that it stays the same through JSON."""


def _as_text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, list):
        return SEPARATOR.join(map(_as_text, value))
    if isinstance(value, Mapping):
        return ", ".join(f"{name}: {_as_text(item)}" for name, item in value.items())
    return str(value)


def _fits_a_number(value: float) -> bool:
    return abs(value) < 10**MAX_DIGITS if isinstance(value, int) else math.isfinite(value)


def as_cell(value: Any, number_format: str = "General") -> Cell:
    """Return the cell for a value. A whole number that a workbook would round is text."""
    if isinstance(value, TypedText) and _fits_a_number(value.value):
        return [value.value, value.number_format]
    if isinstance(value, int | float) and _fits_a_number(value):
        return [value, number_format]
    # XML has no half of a surrogate pair, so that is written as in JSON.
    return _as_text(value).encode(errors="backslashreplace").decode()


def pieces(text: str) -> list[str]:
    """Cut a text into as few pieces as each fit into a cell."""
    if 2 * len(text) <= MAX_CHARACTERS:
        return [text]
    cut = []
    start = 0
    while start < len(text):
        units = text[start : start + MAX_CHARACTERS].encode("utf-16-le")[: 2 * MAX_CHARACTERS]
        cut.append(units.decode("utf-16-le", errors="ignore"))  # Half of a character waits for the next piece.
        start += len(cut[-1])
    return cut


def _kind_of(text: str) -> str:
    """Return what a text of an untyped file spells, if it reads the same once it is a number or a date."""
    digit_count = len(text) - text.count("-") - text.count(".")
    if digit_count <= MAX_DIGITS and _WHOLE_NUMBER.fullmatch(text):
        return "whole"
    if digit_count <= MAX_DIGITS and _DECIMAL_NUMBER.fullmatch(text):
        return "decimal or thousands" if _MAY_BE_THOUSANDS.fullmatch(text) else "decimal"
    if not _DATE.fullmatch(text):
        return "text"
    try:
        datetime.datetime.fromisoformat(text)
    except ValueError:
        return "text"
    return "date"


@dataclass
class SheetColumn:
    """One column of a sheet, with what its cells have shown so far.

    Attributes:
        header: The name that it asks for.
        number: Its key in the rows that wait to be written.
        is_users: Whether it comes from the user's file.
        longest: The most characters that a cell shows.
        span: How many columns its longest text needs.
        kinds: What its texts spell, where they come from a file without types.
    """

    header: str
    number: int
    is_users: bool
    longest: int = 0
    span: int = 1
    kinds: set[str] = field(default_factory=set)

    def measure(self, value: Any, cell: Cell, is_untyped: bool) -> None:
        """Take note of a value, and of the cell that it has become."""
        if not isinstance(cell, str):
            self.longest = max(self.longest, len(str(value)), len(cell[1].partition(";")[0]))
            return
        self.longest = max(self.longest, len(cell))
        self.span = max(self.span, len(pieces(cell)))
        if "text" not in self.kinds:
            self.kinds.add(_kind_of(cell) if is_untyped else "text")

    def typed(self, text: str) -> Cell:
        """Return a text as a number or a date, if all in its column are such. One `007` keeps them all text."""
        if self.kinds == {"date"}:
            from openpyxl.utils.datetime import to_excel

            number_format = "yyyy-mm-dd hh:mm:ss" if " " in text else "yyyy-mm-dd"
            return [to_excel(datetime.datetime.fromisoformat(text)), number_format]
        is_in_doubt = "decimal or thousands" in self.kinds and "decimal" not in self.kinds
        if is_in_doubt or not self.kinds <= _NUMBER_KINDS:
            return text
        decimals = text.partition(".")[2]
        return [float(text), "0." + "0" * len(decimals) if decimals else "0"]
