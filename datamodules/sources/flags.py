"""Finds a set of labels that is written as flags: one column of 0 or 1 for each label."""

from collections.abc import Sequence
from typing import Any

from datamodules.sources.column import Column
from datamodules.sources.column_choice import ColumnChoice
from datamodules.sources.roles import Role, is_id_name, normal_name

_YES = {"1", "1.0", "true", "yes", "y", "x"}
_NO = {"0", "0.0", "false", "no", "n", ""}


def flag(cell: Any) -> bool | None:
    """Return whether a cell says yes or no, or None if it says neither."""
    text = "" if cell is None else str(cell).strip().casefold()
    if text in _YES:
        return True
    if text in _NO:
        return False
    return None


def _holds_flags(column: Column, has_names: bool) -> bool:
    if has_names and is_id_name(column.name):
        return False
    if not has_names and not any(column.values):
        return False
    # A majority is enough: a stray value must make a bad row, and not lose its column.
    flag_count = sum(flag(value) is not None for value in column.values)
    return flag_count > len(column.values) / 2


def _with_siblings(flags: list[Column], columns: list[Column]) -> list[Column]:
    """Add the other numbers of a JSON object of flags. A share there must make a bad row, and not lose its label."""
    parents = {column.name.rpartition(".")[0] for column in flags}
    if len(parents) != 1 or parents == {""}:
        return flags
    siblings = [column for column in columns if column.name.rpartition(".")[0] in parents]
    return [
        column
        for column in siblings
        if column in flags or (column.holds_numbers() and not is_id_name(column.field_name))
    ]


def _inferred_columns(choice: ColumnChoice, target: Role, other_roles: Sequence[Role]) -> list[Column]:
    """Return the columns that look like flags, unless the table has one column that holds all the labels."""
    if target.given is not None:
        return []
    candidates = []
    for column in choice.columns:
        if choice.is_set_aside(column):
            continue
        has_other_role = any(role.answers_to(column.name) or role.given == column.position for role in other_roles)
        if _holds_flags(column, choice.has_names) and not has_other_role:
            candidates.append(column)

    for column in choice.columns:
        if not target.answers_to(column.name):
            continue
        # Among flags, a general name such as "quality" or "response" is one more label.
        if column not in candidates or target.is_told(column.name) or normal_name(column.name) in target.usual[0]:
            return []

    candidates = _with_siblings(candidates, choice.columns)
    filled_count = sum(any(column.values) for column in candidates)
    return candidates if filled_count > 1 else []


def _given_columns(choice: ColumnChoice, target: Role) -> list[Column]:
    columns = [choice.given_column(target, given) for given in target.flags]
    return [column for column in columns if column is not None]


def _label_names(choice: ColumnChoice, columns: list[Column], target: Role) -> list[str]:
    if not choice.has_names:
        return [str(number) for number in range(len(columns))]
    names = [column.name.strip() for column in columns]
    parents = {name.rpartition(".")[0] for name in names}
    if len(parents) == 1:  # They are the fields of one JSON object.
        names = [name.rpartition(".")[2] for name in names]
    if len(set(names)) < len(names):
        raise choice.error("two columns of labels have one name", target)
    return names


def take_flag_columns(choice: ColumnChoice, roles: Sequence[Role]) -> dict[str, Column]:
    """Return the column of each label, and mark those as taken.

    The result is empty unless the last role is a set of labels, and the table has flags for it.
    """
    target = roles[-1]
    if target.holds != "set":
        return {}
    if target.flags:
        columns = _given_columns(choice, target)
    else:
        columns = _inferred_columns(choice, target, other_roles=roles[:-1])
    choice.flag_columns = columns
    return dict(zip(_label_names(choice, columns, target), columns, strict=True))
