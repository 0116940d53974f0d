"""Whether a table has a header, and which row it is."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from datamodules.errors import DataError
from datamodules.sources.delimited import TITLE_ROWS
from datamodules.sources.roles import NUMBER, Role, is_id_name, listed, normal_name, repeats

Cells = list[str]


class Header(NamedTuple):
    """The header's place among the non-empty rows. `is_guess` asks for a warning."""

    at: int
    is_guess: bool


def _name_like(cell: str, words: int = 4) -> bool:
    cell = cell.strip()
    has_stop = cell.endswith(("?", "!")) or (cell.endswith(".") and not is_id_name(cell))
    return len(cell) <= 40 and len(cell.split()) <= words and not has_stop and not NUMBER.fullmatch(cell)


def _is_sentence(cell: str) -> bool:
    return not _name_like(cell, 2) and not NUMBER.fullmatch(cell)


def _names_two_roles(cells: Sequence[str], roles: Sequence[Role]) -> bool:
    named = [{normal_name(cell) for cell in cells if role.answers_to(cell)} for role in roles]
    return (sum(map(bool, named)) >= 2 and len(set().union(*named)) >= 2) or [*map(normal_name, cells)] == ["q", "a"]


def is_usual_header(cells: Sequence[str], roles: Sequence[Role]) -> bool:
    """Whether a row looks like a header on the strength of its names alone."""
    named = [cell for cell in cells if any(role.answers_to(cell) for role in roles)]
    return _names_two_roles(cells, roles) or (bool(named) and all(cell in named or _name_like(cell) for cell in cells))


def _filled(row: Cells) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _recurs(row: Cells, below: list[Cells]) -> bool:
    """A header's cells do not come again in their columns. A label does."""
    return any(
        cell.strip() and cell in other[column : column + 1]
        for other in below
        if other != row
        for column, cell in enumerate(row)
    )


def _by_contrast(first: Cells, body: list[Cells]) -> bool | None:
    """Judge a row of unknown names by the rows below it. None if they do not tell."""
    if len(first) > 1 and [cell for cell in first if cell] == [str(at) for at in range(_filled(first))]:
        return True  # pandas numbers columns that have no names.
    if not body or len(first) == 1 or _recurs(first, body) or any(NUMBER.fullmatch(cell.strip()) for cell in first):
        return False
    columns = [[row[at].strip() for row in body if at < len(row) and row[at].strip()] for at in range(len(first))]
    pairs = [(cell.strip(), column) for cell, column in zip(first, columns, strict=True) if column]
    short = all(_name_like(cell, 2) for cell in first)
    for position, (cell, column) in enumerate(pairs):
        if all(map(NUMBER.fullmatch, column)) and (position == 0 or repeats(column) or short):
            return True
        coded = all(re.search(r"\d", value) for value in column) and not re.search(r"\d", cell)
        if coded and _name_like(cell) and (position == 0 or short) and all(_name_like(each, 3) for each in column):
            return True
    # A label that is longer than all others, and occurs nowhere else, may be a survey's question.
    if any(
        repeats(column) and len(cell.split()) > max(len(each.split()) for each in column) + 1 for cell, column in pairs
    ):
        return None
    if not all(map(_name_like, first)):
        return False
    above_sentences = any(
        _name_like(cell, 1) and sum(map(_is_sentence, column)) >= 0.9 * len(column) for cell, column in pairs
    )
    if above_sentences or (len(first) > 2 and is_id_name(first[0])):
        return True
    return None if short or any(repeats(column) for _, column in pairs) else False


def _title_length(rows: list[Cells]) -> int:
    """How many rows at the top are a lone cell, or a phrase that was cut at its comma."""
    if sum(_filled(row) > 1 for row in rows) <= len(rows) / 2 and not any(_filled(row) > 1 for row in rows[-1:]):
        return 0

    def spaced(row: Cells) -> bool:
        return all(cell.startswith(" ") for cell in row[1:] if cell)

    titles = (_filled(row) == 1 or (spaced(row) and not spaced(rows[-1])) for row in rows[:TITLE_ROWS])
    return next((at for at, is_title in enumerate(titles) if not is_title), 0)


def _undecided(name: str, row: Cells) -> DataError:
    return DataError(
        f"{name}: cannot tell whether the row {listed(row)} is a header. "
        "Pass --data.header true or --data.header false."
    )


def find_header(
    name: str, rows: list[Cells], roles: Sequence[Role], given: bool | None, follows_header: bool
) -> Header | None:
    """The header among a file's first non-empty rows. Those above it are a title.

    Args:
        name: The file, for messages.
        rows: Its first non-empty rows.
        roles: The columns that the task needs.
        given: `--data.header`.
        follows_header: An earlier shard had a header, so this one has the same names or none.
    """
    if given is False or not rows:
        return None
    for at, row in enumerate(rows[:TITLE_ROWS]):
        if _names_two_roles(row, roles):
            if any(_filled(above) > 1 and _recurs(above, rows[at + 1 :]) for above in rows[:at]):
                raise DataError(
                    f"{name}: the row {listed(row)} looks like a header, but the rows above it look like data. "
                    "Move it to the top, or pass --data.header false."
                )
            return Header(at, is_guess=at > 0)
    at = _title_length(rows)
    row, below = rows[at], rows[at + 1 :]
    if given or any(role.is_told(cell) for role in roles for cell in row):
        return Header(at, is_guess=at > 0)
    verdict = _by_contrast(row, below)
    if is_usual_header(row, roles) and not _recurs(row, below):
        # One usual name may be chance: "how are you,question" is a row of a classifier's data.
        if not verdict and not all(_name_like(cell, 2) for cell in row):
            raise _undecided(name, row)
        return Header(at, is_guess=at > 0 or sum(not role.optional for role in roles) > 1)
    if follows_header or verdict is False:
        return None
    if verdict is None:
        raise _undecided(name, row)
    return Header(at, is_guess=True)
