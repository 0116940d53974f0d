"""Finds the column that belongs with the input: the second text of a pair, or the passage of a question."""

from collections.abc import Sequence

from datamodules.errors import ColumnError, DataError
from datamodules.sources.column import Column
from datamodules.sources.column_choice import ColumnChoice
from datamodules.sources.roles import Role

_PASSAGE_NAMES = ("context", "passage", "paragraph")


def no_pair_error(file_name: str) -> ColumnError:
    """Return the error for a file of single texts, where the training data had pairs."""
    return ColumnError(f"{file_name}: found no second text. The model was trained on pairs. Give --data.pair_column.")


def partners_among(columns: Sequence[Column], role: Role) -> list[Column]:
    """Return the columns whose names say that they are a part of the role's text."""
    names, _ = role.partners
    return [column for column in columns if column.filled_values and column.field_name in names]


def holds_text(column: Column) -> bool:
    """Return whether a column can be a second text. One of ids, or of a few words many times over, is only named so."""
    return not column.holds_codes() and not (column.holds_words() and column.repeats())


def _passage_template(question: Column, partners: Sequence[Column]) -> str | None:
    """Return the template for a question and its passage, if its only partner is one."""
    if len(partners) != 1 or partners[0].field_name not in _PASSAGE_NAMES:
        return None
    return f"question: {{{question.name}}} context: {{{partners[0].name}}}"


def _unnamed_pair(free: Sequence[Column], needs_label: bool) -> list[Column]:
    """Return the only two columns of sentences, if any. The second must not repeat itself, as labels do."""
    texts = [column for column in free if column.holds_prose()]
    if len(texts) != 2 or texts[1].repeats() or (needs_label and len(free) == 2):
        return []
    return texts


def _text_partners(choice: ColumnChoice, role: Role) -> list[Column]:
    return [column for column in partners_among(choice.unused_columns(), role) if holds_text(column)]


def _unread_partner_error(choice: ColumnChoice, role: Role, partner: Column) -> DataError:
    _, advice = role.partners
    column = choice.chosen["input"].label
    return DataError(
        f"{choice.file_name}: {partner.label} seems to belong with {column}. {advice} "
        f"To read {column} alone, give {role.option} {column}."
    )


def choose_pair(choice: ColumnChoice, role: Role, target: Role) -> None:
    """Take a second text by its name, or else the only two columns of sentences."""
    is_required = choice.has_pairs is True
    if not is_required and (choice.has_pairs is False or role.given is not None):
        return
    if "input" in choice.chosen:
        partners = _text_partners(choice, role)
        has_blanks = any(len(column.filled_values) < len(column.values) / 2 for column in partners)
        if len(partners) > 1 or (has_blanks and not is_required):
            raise _unread_partner_error(choice, role, partners[0])
        if partners:
            choice.chosen["pair"] = partners[0]
    elif is_required or not target.optional:
        needs_label = not target.optional and "target" not in choice.chosen
        texts = _unnamed_pair(choice.unused_columns(), needs_label)
        if is_required and not texts and len(choice.columns) == 2:
            texts = choice.unused_columns()
        choice.chosen |= dict(zip(("input", "pair"), texts, strict=False))
    if is_required and "pair" not in choice.chosen:
        raise no_pair_error(choice.file_name)


def choose_passage(choice: ColumnChoice, role: Role, target: Role) -> None:
    """Join a question with its passage. Raise for any other text that belongs with the input."""
    is_open = choice.has_pairs is None and role.given is None and role.learned is None
    partners = _text_partners(choice, role) if is_open and "input" in choice.chosen else []
    if role.second_text == "passage" and partners:
        choice.template = _passage_template(choice.chosen["input"], partners)
    if choice.template is not None:
        choice.chosen["passage"] = partners[0]
    elif partners and not target.optional:
        raise _unread_partner_error(choice, role, partners[0])
