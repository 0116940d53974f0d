"""Chooses the columns that a task needs: by the user's options, then by usual names, then by position."""

from collections.abc import Sequence

from datamodules.errors import ColumnError
from datamodules.sources.column import Column
from datamodules.sources.column_checks import (
    check_input,
    require_only_text,
    warn_of_unread_partners,
    warn_of_unused_text,
)
from datamodules.sources.column_choice import ColumnChoice
from datamodules.sources.roles import Role, is_id_name
from datamodules.sources.second_text import choose_pair, choose_passage, holds_text


def choose_columns(choice: ColumnChoice, roles: Sequence[Role]) -> None:
    """Give each role its column in `choice`. Raise where more than one reading is likely."""
    required = [role for role in roles if not role.optional]
    # A file of bare texts has nothing to choose from, whichever column the user named for other files.
    is_bare_texts = len(choice.columns) == 1 and len(required) == 1 and not choice.has_names
    if not is_bare_texts:
        _choose_given(choice, roles)
    for role in roles:
        if role.given is None:
            _choose_by_name(choice, role)

    first_role = roles[0]
    last_role = roles[-1]
    if first_role.second_text == "pair":
        choose_pair(choice, first_role, last_role)
    elif first_role.second_text is not None:
        choose_passage(choice, first_role, last_role)
    if last_role.classes and choice.has_names and "input" not in choice.chosen:
        _choose_only_text(choice, last_role)
    missing = [role for role in required if role.name not in choice.chosen]
    input_is_guess = first_role in missing
    if missing:
        optional = [role for role in roles if role.optional and role.given is None]
        _choose_by_position(choice, missing, optional)
    if input_is_guess and last_role.classes and (last_role in missing or last_role.optional):
        _swap_if_labels_come_first(choice)

    if input_is_guess and last_role.optional and choice.has_names:
        require_only_text(choice, first_role, last_role)

    writes_text = len(required) > 1 and not last_role.classes
    check_input(choice, first_role, is_guess=input_is_guess, writes_text=writes_text)
    warn_of_unread_partners(choice, required)
    if not choice.warnings:
        warn_of_unused_text(choice, required)


def _choose_given(choice: ColumnChoice, roles: Sequence[Role]) -> None:
    for role in roles:
        if role.given is None:
            continue
        column = choice.given_column(role, role.given)
        if column is not None:
            choice.chosen[role.name] = column


def _choose_by_name(choice: ColumnChoice, role: Role) -> None:
    ranks: dict[Column, int] = {}
    for column in choice.free_columns():
        rank = role.rank(column.name)
        if rank is None:
            continue
        # "id" and "no" are also the codes of Indonesian and Norwegian.
        if role.words and is_id_name(column.name) and column.holds_codes():
            continue
        ranks[column] = rank
    if not ranks:
        return
    best_rank = min(ranks.values())
    candidates = [column for column, rank in ranks.items() if rank == best_rank]
    if any(column.filled_values for column in candidates):
        candidates = [column for column in candidates if column.filled_values]
    if len(candidates) > 1:
        raise choice.ambiguity_error(role, candidates)
    choice.chosen[role.name] = candidates[0]


def _choose_only_text(choice: ColumnChoice, target: Role) -> None:
    """Take a column of sentences for the input, if all others hold only ids, dates, numbers or short names."""
    others = choice.unused_columns()
    if "target" not in choice.chosen and (target.optional or _may_go_by_position(choice)):
        return
    texts = [column for column in others if not column.holds_codes() and not column.holds_names()]
    if len(others) > 1 and len(texts) == 1 and texts[0].holds_prose() and not texts[0].repeats():
        choice.chosen["input"] = texts[0]


def _may_go_by_position(choice: ColumnChoice) -> bool:
    """Return whether the first two columns after any ids may be the text and the labels, in either order."""
    free = _columns_after_ids(choice, needed=2)
    return len(free) < 2 or not free[0].holds_words() or free[1].holds_sentences()


def _columns_after_ids(choice: ColumnChoice, needed: int) -> list[Column]:
    free = choice.unused_columns()
    while free and _begins_with_id(choice, free, needed):
        free.pop(0)
    return free


def _begins_with_id(choice: ColumnChoice, free: list[Column], needed: int) -> bool:
    """Return whether the first of the free columns holds ids. Its values count only if it can be spared."""
    first = free[0]
    if choice.has_names and is_id_name(first.name):
        return True
    if len(free) <= needed:
        return False
    if "input" in choice.chosen and first.position > choice.chosen["input"].position:
        return False
    if first.holds_codes():
        return first.holds_dates() or not first.repeats()
    has_questions = any(str(value).endswith("?") for value in first.filled_values)
    return first.holds_words() and not has_questions and not first.has_duplicates() and free[1].holds_sentences()


def _choose_by_position(choice: ColumnChoice, missing: list[Role], optional: list[Role]) -> None:
    """Give the free columns to the `missing` roles, from left to right and after any ids."""
    free = _columns_after_ids(choice, needed=len(missing))
    if len(free) < len(missing):
        role = missing[len(free)]
        raise choice.error(f"found no column for the {role.name}", role, ColumnError)

    spare = free[len(missing) :]
    if spare and choice.chosen:
        raise choice.ambiguity_error(missing[0], free)
    for role, column in zip(missing, free, strict=False):
        if column.field_name in role.foreign:
            side = "source" if role.name == "input" else "target"
            raise choice.error(f"{column.label} is not --data.{side}_lang", role)
        # A second id may stand before the target, as in Tatoeba's export of pairs.
        if spare and role.name == "target" and not role.classes and column.holds_numbers():
            raise choice.ambiguity_error(role, [column, *spare])
    if choice.has_names and spare and len(missing) > 1:
        is_training_on_texts = choice.has_pairs is None and not missing[-1].classes
        if is_training_on_texts and free[1].character_count() > 2 * free[0].character_count() and holds_text(spare[0]):
            # The second may be a passage, and the third the answer.
            raise choice.ambiguity_error(missing[-1], free[1:])
        if choice.has_pairs is None and missing[-1].classes:
            _require_only_labels(choice, missing[-1], taken=free[: len(missing)], spare=spare)
        taken = " and ".join(column.label for column in free[: len(missing)])
        choice.warn(f"took {taken} by their position, and not {spare[0].label}. Check that.")

    roles = list(missing)
    if len(free) == 2:  # With more columns, there is no telling which an optional role would have.
        roles += [role for role in optional if role.name not in choice.chosen]
    for role, column in zip(roles, free, strict=False):
        choice.chosen[role.name] = column


def _require_only_labels(choice: ColumnChoice, target: Role, taken: list[Column], spare: list[Column]) -> None:
    """Raise if a later column may hold the labels just as well as the one that its position would give."""
    rivals = [column for column in spare if column.repeats() and column.holds_names() and not column.holds_dates()]
    if rivals:
        guessed = [column for column in taken if not column.holds_sentences()]
        raise choice.ambiguity_error(target, [*guessed, *rivals])


def _swap_if_labels_come_first(choice: ColumnChoice) -> None:
    """Take a column for the labels if it has short values that repeat, and stands before the only texts."""
    first = choice.chosen["input"]
    second = choice.chosen.get("target")
    if second is None or first.holds_sentences():
        return
    if any(column.holds_sentences() for column in choice.free_columns()):
        return
    if first.repeats() and second.holds_sentences() and not second.repeats():
        choice.chosen["input"] = second
        choice.chosen["target"] = first
