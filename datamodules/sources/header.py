"""Decides whether a table has a header, and which row it is."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from datamodules.errors import DataError
from datamodules.sources.roles import NUMBER, Role, is_id_name, listed, normal_name, repeats

TITLE_ROWS = 10
"""A header is looked for in this many rows."""

Cells = list[str]


class Header(NamedTuple):
    """Says which row is the header.

    Attributes:
        title_rows: The number of non-empty rows above it.
        is_guess: The user should be warned that the row may be data.
    """

    title_rows: int
    is_guess: bool


def _looks_like_name(cell: str, max_words: int = 4) -> bool:
    cell = cell.strip()
    if len(cell) > 40 or len(cell.split()) > max_words or NUMBER.fullmatch(cell):
        return False
    if cell.endswith("."):
        return is_id_name(cell)  # Such as "No."
    return not cell.endswith(("?", "!"))


def _are_short_names(row: Cells) -> bool:
    return all(_looks_like_name(cell, max_words=2) for cell in row)


def _is_sentence(cell: str) -> bool:
    return not _looks_like_name(cell, max_words=2) and not NUMBER.fullmatch(cell)


def _has_digit(cell: str) -> bool:
    return re.search(r"\d", cell) is not None


def _filled_count(row: Cells) -> int:
    return sum(1 for cell in row if cell.strip())


def _names_two_roles(row: Sequence[str], roles: Sequence[Role]) -> bool:
    """Return whether a row has two different names, for two different roles."""
    if [normal_name(cell) for cell in row] == ["q", "a"]:
        return True
    named_roles = 0
    names: set[str] = set()
    for role in roles:
        names_of_role = {normal_name(cell) for cell in row if role.answers_to(cell)}
        if names_of_role:
            named_roles += 1
            names |= names_of_role
    return named_roles >= 2 and len(names) >= 2


def is_usual_header(row: Sequence[str], roles: Sequence[Role]) -> bool:
    """Return whether a row looks like a header on the strength of its names alone."""
    if _names_two_roles(row, roles):
        return True
    usual_names = [cell for cell in row if any(role.answers_to(cell) for role in roles)]
    if not usual_names:
        return False
    return all(cell in usual_names or _looks_like_name(cell) for cell in row)


def _recurs(row: Cells, rows_below: list[Cells]) -> bool:
    """Return whether a cell of the row comes again in its column. A label does, and a column's name does not."""
    for other_row in rows_below:
        if other_row == row:
            continue
        for cell, other_cell in zip(row, other_row, strict=False):
            if cell == other_cell and cell.strip():
                return True
    return False


def _is_pandas_numbering(row: Cells) -> bool:
    """Return whether a row is 0, 1, 2 and so on, which is how pandas names columns that have no names."""
    numbers = [str(number) for number in range(_filled_count(row))]
    return len(row) > 1 and [cell for cell in row if cell] == numbers


def _filled_columns(row: Cells, rows_below: list[Cells]) -> list[tuple[str, Cells]]:
    """Return each cell of the row that has values below it, with those values."""
    columns = []
    for position, cell in enumerate(row):
        values = [below[position].strip() for below in rows_below if position < len(below)]
        values = [value for value in values if value]
        if values:
            columns.append((cell.strip(), values))
    return columns


def _is_name_above_codes(cell: str, values: Cells) -> bool:
    if _has_digit(cell) or not _looks_like_name(cell):
        return False
    return all(_has_digit(value) and _looks_like_name(value, max_words=3) for value in values)


def _is_word_above_sentences(cell: str, values: Cells) -> bool:
    sentence_count = sum(_is_sentence(value) for value in values)
    return _looks_like_name(cell, max_words=1) and sentence_count >= 0.9 * len(values)


def _is_long_cell_above_labels(cell: str, values: Cells) -> bool:
    longest_label = max(len(value.split()) for value in values)
    return repeats(values) and len(cell.split()) > longest_label + 1


def _differs_from_rows_below(row: Cells, rows_below: list[Cells]) -> bool | None:
    """Return whether a row of unknown names stands out from the data as a header does, or None if that is unclear."""
    if _is_pandas_numbering(row):
        return True
    if not rows_below or len(row) == 1 or _recurs(row, rows_below):
        return False
    if any(NUMBER.fullmatch(cell.strip()) for cell in row):
        return False

    columns = _filled_columns(row, rows_below)
    has_short_names = _are_short_names(row)
    for index, (cell, values) in enumerate(columns):
        # A word above numbers may be an answer. It is a name if the numbers may be ids or are labels.
        is_likely_name = index == 0 or has_short_names
        are_numbers = all(NUMBER.fullmatch(value) for value in values)
        if are_numbers and (is_likely_name or repeats(values)):
            return True
        if is_likely_name and _is_name_above_codes(cell, values):
            return True

    # A label that is longer than all others, and occurs nowhere else, may be a survey's question.
    if any(_is_long_cell_above_labels(cell, values) for cell, values in columns):
        return None
    if not all(_looks_like_name(cell) for cell in row):
        return False
    if any(_is_word_above_sentences(cell, values) for cell, values in columns):
        return True
    if len(row) > 2 and is_id_name(row[0]):
        return True
    if has_short_names or any(repeats(values) for _, values in columns):
        return None
    return False


def _is_cut_phrase(row: Cells) -> bool:
    """Return whether each cell after the first begins with a space, as in a phrase that was cut at its commas."""
    return all(cell.startswith(" ") for cell in row[1:] if cell)


def _count_title_rows(rows: list[Cells]) -> int:
    """Return how many rows at the top are a lone cell, or a phrase that was cut at its commas."""
    last_row = rows[-1]
    wide_rows = sum(_filled_count(row) > 1 for row in rows)
    has_several_columns = wide_rows > len(rows) / 2 or _filled_count(last_row) > 1
    if not has_several_columns:
        return 0
    for index, row in enumerate(rows[:TITLE_ROWS]):
        is_title = _filled_count(row) == 1 or (_is_cut_phrase(row) and not _is_cut_phrase(last_row))
        if not is_title:
            return index
    return 0


def _undecided_error(file_name: str, row: Cells) -> DataError:
    return DataError(
        f"{file_name}: cannot tell whether the row {listed(row)} is a header. "
        "Pass --data.header true or --data.header false."
    )


def _header_naming_two_roles(rows: list[Cells], roles: Sequence[Role], file_name: str) -> Header | None:
    for index, row in enumerate(rows[:TITLE_ROWS]):
        if not _names_two_roles(row, roles):
            continue
        rows_below = rows[index + 1 :]
        if any(_filled_count(above) > 1 and _recurs(above, rows_below) for above in rows[:index]):
            raise DataError(
                f"{file_name}: the row {listed(row)} looks like a header, but the rows above it look like data. "
                "Move it to the top, or pass --data.header false."
            )
        return Header(title_rows=index, is_guess=index > 0)
    return None


def _header_under_narrower_rows(rows: list[Cells], input_role: Role) -> Header | None:
    """Find the input's known name under rows with fewer cells, such as the names of groups of columns."""
    for index, row in enumerate(rows[:TITLE_ROWS]):
        if any(input_role.is_told(cell) for cell in row):
            are_narrower = all(_filled_count(above) < _filled_count(row) for above in rows[:index])
            return Header(title_rows=index, is_guess=True) if index > 0 and are_narrower else None
    return None


def find_header(
    rows: list[Cells],
    roles: Sequence[Role],
    *,
    file_name: str,
    has_header: bool | None,
    follows_header: bool,
    expects_header: bool,
) -> Header | None:
    """Return the header among a file's first rows, or None if it has none. The rows above it are a title.

    Args:
        rows: The first non-empty rows.
        roles: The columns that the task needs.
        file_name: The file's name, for messages.
        has_header: The value of `--data.header`.
        follows_header: An earlier shard had a header, so this one has the same names or none.
        expects_header: This is a later file, and the training file was read with `--data.header true`.
    """
    if has_header is False or not rows:
        return None
    header = _header_naming_two_roles(rows, roles, file_name) or _header_under_narrower_rows(rows, roles[0])
    if header is not None:
        return header

    title_rows = _count_title_rows(rows)
    has_title = title_rows > 0
    row = rows[title_rows]
    rows_below = rows[title_rows + 1 :]
    if has_header or any(role.is_told(cell) for role in roles for cell in row):
        return Header(title_rows, is_guess=has_title)

    stands_out = _differs_from_rows_below(row, rows_below)
    if is_usual_header(row, roles) and not _recurs(row, rows_below):
        # One usual name may be chance: "how are you,question" is a row of a classifier's data.
        if not stands_out and not _are_short_names(row):
            raise _undecided_error(file_name, row)
        required_count = sum(not role.optional for role in roles)
        return Header(title_rows, is_guess=has_title or required_count > 1)
    if expects_header and stands_out is False:
        may_be_names = all(_looks_like_name(cell) for cell in row) and not _recurs(row, rows_below)
        if may_be_names:  # Nothing shows that the row is data, as in a table of one column.
            stands_out = None
    if follows_header or stands_out is False:
        return None
    if stands_out is None:
        raise _undecided_error(file_name, row)
    return Header(title_rows, is_guess=True)
