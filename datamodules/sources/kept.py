"""Names and converts the columns that `keep_columns` copies into predictions."""

import json
import logging
import math
from collections.abc import Collection
from decimal import Decimal
from typing import Any

from datamodules.sources.cells import StoredNumber
from datamodules.sources.roles import Role

log = logging.getLogger(__name__)

_FIELDS_OF_A_PREDICTION = {
    "index", "input", "pair", "target", "targets", "prediction", "probability", "probabilities", "confidence",
    "truncated", "unfinished", "words", "entities", "target_entities",
}  # fmt: skip


class Number(StoredNumber):
    """A number of a JSON file, as it is written there."""


def kept_names(given: list[str | int] | str | int | None) -> dict[str, str | int]:
    """Return the columns that the user gave, each under the name that it has in a prediction."""
    if given is None:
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
    return str(cell)
