"""A JSON file that is one object: a record, a wrapper around records, or a table as pandas writes it."""

from collections.abc import Sequence
from typing import Any

from datamodules.errors import DataError
from datamodules.sources.roles import Role, listed


def _zipped(columns: dict[str, list[Any]]) -> list[Any]:
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def records_in(whole: dict[str, Any], roles: Sequence[Role], name: str) -> list[Any]:
    """The records that the object stands for."""
    source, values = roles[0], list(whole.values())
    inputs = [value for key, value in whole.items() if source.answers_to(key)]
    nested = [key for key, value in whole.items() if isinstance(value, dict) for key in value if source.answers_to(key)]
    token_ids = isinstance(whole.get("input_ids"), list) and not any(
        isinstance(each, list) for each in whole["input_ids"]
    )
    if not whole or token_ids or any(isinstance(value, str) for value in inputs):
        return [whole] if whole else []
    if isinstance(whole.get("columns"), list) and isinstance(whole.get("data"), list):
        return [whole["columns"], *whole["data"]]
    wrapped = {
        key: value for key, value in whole.items() if isinstance(value, list) and value and isinstance(value[0], dict)
    }
    if len(wrapped) == 1:
        return next(iter(wrapped.values()))
    if not wrapped and all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        return _zipped(whole)
    if all(isinstance(value, dict) for value in values):
        if (nested and not inputs) or all(key.isdigit() for key in whole):
            return values
        if all(value.keys() == values[0].keys() for value in values):
            return _zipped({key: [value[index] for index in values[0]] for key, value in whole.items()})
    raise DataError(
        f"{name} is one JSON object with the keys {listed(list(whole))}, and its records cannot be made out. "
        f"Save them as an array of objects or, if it is one record, give {source.option}."
    )
