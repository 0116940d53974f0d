"""Names and converts the columns that `keep_columns` copies into predictions."""

import datetime
import json
import logging
import math
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal
from typing import Any

from datamodules.kept_cells import MAX_DIGITS, KeptName, TypedText
from datamodules.sources.cells import StoredNumber, cell_preview
from datamodules.sources.roles import Role, normal_name
from datamodules.sources.table import Row

log = logging.getLogger(__name__)

ALL = "all"
"""The value of `keep_columns` that keeps every column. In a list it is a column's name."""
FIELDS_OF_AN_ANSWER = ("start", "end", "target_start", "target_end")
_FIELDS_OF_A_PREDICTION = {
    "index", "input", "pair", "target", "targets", "prediction", "probability", "probabilities", "confidence",
    "truncated", "unfinished", "words", "entities", "target_entities", "evidence",
}  # fmt: skip
_FIELDS_OF_ANY_TASK = {*_FIELDS_OF_A_PREDICTION, *FIELDS_OF_AN_ANSWER, "part"}
_SHOWN_ROLES = ("input", "pair", "target")
_FIRST_YEAR = 1900


class Number(StoredNumber):
    """A number of a JSON file, as it is written there."""


def kept_names(given: list[str | int] | str | int | None) -> dict[str, str | int]:
    """Return the columns that the user has named, each under the name that it has in a prediction."""
    if given is None or given == ALL:
        return {}
    columns = given if isinstance(given, list) else [given]
    return apart_from(_FIELDS_OF_A_PREDICTION, {str(column): column for column in columns})


def apart_from(fields: Collection[str], columns: dict[str, str | int]) -> dict[str, str | int]:
    """Give other names to the kept columns that are named as one of a prediction's own fields."""
    by_name = {}
    for name, column in columns.items():
        if name in fields:
            name = f"kept_{column}"
            log.warning("A prediction has a field %r of its own, so that column is kept as %r.", column, name)
        by_name[name] = column
    return by_name


def keeping_role(given: str | int) -> Role:
    """Return the role by which a column to keep is found."""
    return Role("kept", given=given, general=False, flag="--data.keep_columns")


class KeptColumns:
    """Names the kept columns of one file. A column's key is its position, or its key where rows are dictionaries.

    Args:
        headers: The name of each column by its position, or None if the file has no header.
        keys: The key of each role's column.
        flag_keys: The key of each label's column, in a table that has a column for each label.
        is_untyped: Whether the file's format has only text.
    """

    def __init__(
        self,
        headers: Sequence[str] | None,
        keys: Mapping[str, str | int],
        flag_keys: Mapping[str, str | int],
        is_untyped: bool,
    ) -> None:
        self._headers = headers
        self._role_of = {_comparable(key): role for role, key in keys.items() if role in _SHOWN_ROLES}
        self._label_of = {key: label for label, key in flag_keys.items()}
        self._is_untyped = is_untyped
        self._names: dict[str | int, KeptName] = {}
        self._taken_names: set[str] = set()

    def described(self, name: str, key: str | int) -> KeptName:
        """Return a column's name in a record, with its header and its role."""
        role = self._role_of.get(_comparable(key), "")
        return KeptName.of(name, self._header(key, role), role, self._is_untyped)

    def all_cells(self, row: Row, width: int) -> dict[str, Any]:
        """Return every cell of a row, even one that lies beyond the table's `width`."""
        if isinstance(row.cells, dict):
            return {self._name(key): as_json_value(cell) for key, cell in row.cells.items()}
        padded = row.cells + [None] * (width - len(row.cells))
        cells: dict[str, Any] = {}
        for position, cell in enumerate(padded):
            if position < width or cell_preview(cell).strip():
                cells[self._name(position)] = as_json_value(cell)
        return cells

    def _header(self, key: str | int, role: str) -> str:
        if isinstance(key, str):
            return key
        if self._headers is None:
            return role or self._label_of.get(key, f"column_{key}")
        return self._headers[key] if key < len(self._headers) else ""

    def _name(self, key: str | int) -> KeptName:
        """Return a column's name in a record. No two columns share one, and none is named like a field."""
        if key not in self._names:
            name = self._header(key, role="").strip() or f"column_{key}"
            if name in _FIELDS_OF_ANY_TASK:
                name = f"kept_{name}"
            unique_name = name
            number = 1
            while unique_name in self._taken_names:
                number += 1
                unique_name = f"{name}_{number}"
            self._taken_names.add(unique_name)
            self._names[key] = self.described(unique_name, key)
        return self._names[key]


def _comparable(key: str | int) -> str | int:
    return normal_name(key) if isinstance(key, str) else key


def typed_time(text: str, value: Any, number_format: str) -> str:
    """Give the text of a date, a time or a duration its value, if a workbook can hold that."""
    from openpyxl.utils.datetime import to_excel

    is_too_early = isinstance(value, datetime.date) and not value.year >= _FIRST_YEAR
    if is_too_early or getattr(value, "tzinfo", None) is not None:
        return text
    return TypedText.of(text, to_excel(value), number_format)


def _format_of_time(value: Any) -> str:
    if isinstance(value, datetime.timedelta):
        return "[h]:mm:ss"
    if isinstance(value, datetime.time):
        return "hh:mm:ss"
    has_time_of_day = isinstance(value, datetime.datetime) and value.time() != datetime.time()
    return "yyyy-mm-dd hh:mm:ss" if has_time_of_day else "yyyy-mm-dd"


def as_json_value(cell: Any) -> Any:
    """Return a cell as a JSON value. What JSON has no type for, or would round, becomes text."""
    if isinstance(cell, Number):
        number = json.loads(cell)
        is_exact = Decimal(repr(number)) == Decimal(cell)
        return number if is_exact else str(cell)
    if isinstance(cell, list):
        return [as_json_value(item) for item in cell]
    if isinstance(cell, dict):
        return {str(key): as_json_value(value) for key, value in cell.items()}
    if isinstance(cell, float):
        return None if math.isnan(cell) else cell
    if cell is None or isinstance(cell, str | int):
        return cell
    if isinstance(cell, datetime.date | datetime.time | datetime.timedelta):
        return typed_time(str(cell), cell, _format_of_time(cell))
    if isinstance(cell, Decimal) and cell.is_finite() and len(cell.as_tuple().digits) <= MAX_DIGITS:
        return TypedText.of(str(cell), float(cell), "General")
    return str(cell)
