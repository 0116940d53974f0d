"""Checks the columns that were chosen, and warns of text that is left unread."""

import re
from collections.abc import Sequence

from datamodules.sources.column_choice import ColumnChoice
from datamodules.sources.roles import Role, normal_name
from datamodules.sources.second_text import partners_among


def require_only_text(choice: ColumnChoice, role: Role, target: Role) -> None:
    """Raise if the input to predict for was taken by its position, and is no text or not the only one."""
    others = choice.unused_columns()
    guessed_class = choice.chosen.get("target") if target.classes else None
    if guessed_class is not None and not target.answers_to(guessed_class.name):
        others.append(guessed_class)
    guessed = choice.chosen["input"]
    rivals = [column for column in others if column.holds_prose()]
    if rivals and not choice.looks_like_label(guessed):
        raise choice.ambiguity_error(role, [guessed, *rivals])
    if role.learned is not None and not rivals and (guessed.holds_codes() or not guessed.filled_values):
        raise choice.error(f"there is no column {role.learned!r}, and {guessed.label} holds no text", role)


def check_input(choice: ColumnChoice, role: Role, *, is_guess: bool, writes_text: bool) -> None:
    """Raise or warn if the input was chosen on weak grounds, and does not look like an input."""
    column = choice.chosen["input"]
    # A column called "source" is just as often where a text came from.
    has_doubtful_name = role.given is None and normal_name(column.name) in ("source", "src")
    if is_guess:
        rivals = [other for other in choice.columns if other is not column]
    elif has_doubtful_name:
        rivals = choice.free_columns()
    else:
        return

    # Where the task is to write text, distinct words beside sentences may be a dictionary.
    may_be_dictionary = writes_text and is_guess and not column.has_duplicates() and not column.holds_codes()
    texts = [rival for rival in rivals if rival.holds_sentences()]
    if texts and column.holds_words() and not may_be_dictionary:
        reason = f"it looks like a label or an id, and {texts[0].label} like text"
        raise choice.error(f"{column.label} would be the input, but {reason}", role)
    if is_guess and column.repeats() and not all(taken.repeats() for taken in choice.taken_columns()):
        raise choice.error(f"{column.label} would be the input, but it repeats like a label or an id", role)

    if not choice.has_names:
        return
    for other in choice.free_columns():
        if other.character_count() > 2 * column.character_count():
            choice.warn(f"the input is {column.label}, though {other.label} holds more text. {role.option} chooses.")
            return


def warn_of_unread_partners(choice: ColumnChoice, roles: Sequence[Role]) -> None:
    """Warn of a column that seems to belong to a chosen one, as a hypothesis does to its premise."""
    for role in roles:
        _, advice = role.partners
        unread = partners_among(choice.free_columns(), role)
        if unread:
            choice.warn(f"only {choice.chosen[role.name].label} is read, and not {unread[0].label}. {advice}")


def warn_of_unused_text(choice: ColumnChoice, roles: Sequence[Role]) -> None:
    """Warn of the first column of prose that is not read, unless the user has chosen all columns."""
    if not choice.has_names or all(role.given is not None for role in roles):
        return
    foreign_names = {name for role in roles for name in role.foreign}
    for column in choice.unused_columns():
        words_of_name = re.split(r"[_.]", normal_name(column.name))
        if column.holds_prose() and foreign_names.isdisjoint(words_of_name):
            options = " and ".join(role.option for role in roles)
            choice.warn(f"the text in {column.label} is not used. If that is meant, give {options}.")
            return
