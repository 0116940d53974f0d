"""The columns that `keep_columns` copies into predictions."""

import json
import logging
from decimal import Decimal
from typing import Any

from datamodules.sources.roles import Role

log = logging.getLogger(__name__)

_FIELDS_OF_A_PREDICTION = {
    "index", "input", "pair", "target", "targets", "prediction", "probability", "probabilities", "confidence",
    "words", "entities", "target_entities",
}  # fmt: skip


class Number(str):
    """A number of a JSON file, as it is written there."""


def kept_names(given: list[str | int] | str | int | None) -> dict[str, str | int]:
    """Each column, by its name in a prediction."""
    names = {}
    for column in given if isinstance(given, list) else [] if given is None else [given]:
        name = f"kept_{column}" if column in _FIELDS_OF_A_PREDICTION else str(column)
        if name != str(column):
            log.warning("A prediction has a field %r of its own, so that column is kept as %r.", column, name)
        names[name] = column
    return names


def keeping_role(given: str | int) -> Role:
    """For finding one such column."""
    return Role("kept", given=given, general=False, flag="--data.keep_columns")


def as_typed(cell: Any) -> Any:
    """A cell as a JSON value. What JSON has no type for, or would round, is text."""
    if isinstance(cell, Number):
        return number if Decimal(repr(number := json.loads(cell))) == Decimal(cell) else str(cell)
    if isinstance(cell, list):
        return list(map(as_typed, cell))
    if isinstance(cell, dict):
        return {str(name): as_typed(each) for name, each in cell.items()}
    if isinstance(cell, float):
        return None if cell != cell else cell
    return cell if cell is None or isinstance(cell, str | int) else str(cell)
