"""Chooses the columns of a later file (one given after training), if the training file's were given by position."""

from collections.abc import Sequence
from dataclasses import replace

from datamodules.errors import DataError
from datamodules.sources.column_choice import ColumnChoice
from datamodules.sources.column_chooser import choose_columns
from datamodules.sources.roles import Role


def _try_roles(choice: ColumnChoice, roles: Sequence[Role]) -> dict[str, int] | None:
    """Return the position of each required role, or None where these roles do not fit the file."""
    trial = replace(choice, chosen=dict(choice.chosen), warnings=[])
    try:
        choose_columns(trial, roles)
    except DataError:
        return None
    if trial.looks_like_label(trial.chosen["input"]):
        return None
    return {role.name: trial.chosen[role.name].position for role in roles if not role.optional}


def _with_inherited_position(role: Role) -> Role:
    if role.inherited_position is None:
        return role
    return replace(role, given=role.inherited_position)


def with_fitting_positions(choice: ColumnChoice, roles: Sequence[Role], training_width: int | None) -> Sequence[Role]:
    """Give the roles the training file's positions if this file is laid out like it. Raise where that is in doubt.

    Args:
        choice: The columns of the later file.
        roles: The columns that the task needs.
        training_width: The number of columns in the training file. Runs of older releases do not know it.
    """
    inheriting_roles = [role for role in roles if role.inherited_position is not None and not role.optional]
    if all(role.answers_to_any(choice.names) for role in inheriting_roles):
        return roles

    positioned_roles = [_with_inherited_position(role) for role in roles]
    positions = _try_roles(choice, positioned_roles)
    if positions is None:
        return roles
    if training_width is None or training_width == len(choice.columns):
        return positioned_roles
    if positions == _try_roles(choice, roles):
        return positioned_roles

    role = inheriting_roles[0]
    problem = f"it has other columns than the training file, whose {role.name} was column {role.inherited_position}"
    raise choice.error(problem, role)
