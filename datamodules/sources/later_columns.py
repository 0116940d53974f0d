"""The columns of a later file, where those of the training file were given by their positions."""

from collections.abc import Sequence
from dataclasses import replace

from datamodules.errors import DataError
from datamodules.sources.columns import Columns
from datamodules.sources.roles import Role


def _attempt(columns: Columns, roles: Sequence[Role]) -> dict[str, int] | None:
    """Return the position of each needed role, or None where these roles do not fit the file."""
    trial = replace(columns, chosen=dict(columns.chosen), warnings=[])
    try:
        trial.choose(roles)
    except DataError:
        return None
    if trial.looks_like_label(trial.chosen["input"]):
        return None
    return {role.name: trial.chosen[role.name] for role in roles if not role.optional}


def with_fitting_positions(columns: Columns, roles: Sequence[Role], training_width: int | None) -> Sequence[Role]:
    """Give the roles the training file's positions if this file is laid out like it. Stop where that is in doubt.

    Args:
        columns: Those of the later file.
        roles: The columns that the task needs.
        training_width: The number of columns in the training file. Runs of older releases do not know it.
    """
    in_question = [role for role in roles if role.inherited_position is not None and not role.optional]
    if all(any(map(role.answers_to, columns.names or ())) for role in in_question):
        return roles
    positioned = [
        role if role.inherited_position is None else replace(role, given=role.inherited_position) for role in roles
    ]
    by_position = _attempt(columns, positioned)
    if by_position is None:
        return roles
    if training_width in (None, len(columns.values)) or by_position == _attempt(columns, roles):
        return positioned
    role = in_question[0]
    problem = f"it has other columns than the training file, whose {role.name} was column {role.inherited_position}"
    raise columns.error(problem, role)
