"""A set of labels as one column of 0 or 1 for each."""

from typing import Any

from datamodules.sources.columns import Columns
from datamodules.sources.roles import Role, is_id_name, normal_name

_YES, _NO = {"1", "1.0", "true", "yes", "y", "x"}, {"0", "0.0", "false", "no", "n", ""}


def flag(cell: Any) -> bool | None:
    """None for a cell that says neither yes nor no."""
    text = "" if cell is None else str(cell).strip().casefold()
    return text in _YES if text in _YES or text in _NO else None


def _inferred(columns: Columns, role: Role, others: list[Role]) -> list[int]:
    names = columns.names or [""] * len(columns.values)
    if role.given is not None:
        return []
    found = [
        at
        for at, (name, values) in enumerate(zip(names, columns.values, strict=False))
        # A stray value must make a bad row, and not lose its column.
        if 2 * sum(flag(value) is not None for value in values) > len(values)
        and not (is_id_name(name) if columns.names else not any(values))
        and not any(other.answers_to(name) or other.given == at for other in others)
    ]
    named = [at for at, name in enumerate(names) if role.answers_to(name)]
    # Among flags, a general name such as "quality" or "response" is one more label.
    if any(at not in found or role.is_told(names[at]) or normal_name(names[at]) in role.usual[0] for at in named):
        return []
    return found if sum(any(columns.values[at]) for at in found) > 1 else []


def flag_columns(columns: Columns, roles: list[Role]) -> dict[str, int]:
    """The position of each label's column, if the last role is a set that has such columns. They are then taken."""
    *others, role = roles
    if role.holds != "set":
        return {}
    given = [columns.position(role, each) for each in role.flags]
    found = [at for at in given if at is not None] if given else _inferred(columns, role, others)
    columns.chosen |= {f"flag {at}": at for at in found}
    if not columns.names:
        return {str(number): at for number, at in enumerate(found)}
    names = [columns.names[at].strip() for at in found]
    if len({name.rpartition(".")[0] for name in names}) == 1:  # The fields of one JSON object.
        names = [name.rpartition(".")[2] for name in names]
    if len(set(names)) < len(names):
        raise columns.error("two columns of labels have one name", role)
    return dict(zip(names, found, strict=True))
