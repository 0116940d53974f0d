"""Cuts the lines of CSV and its relatives into cells."""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from datamodules.sources.table import Row
from datamodules.sources.text import MAX_CELL

SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t|]*\r?\n?', re.IGNORECASE)
"""Matches a first line such as `sep=;`, which tells Excel the delimiter."""


@dataclass(frozen=True)
class Dialect:
    """Says how a file is cut into cells.

    Attributes:
        delimiter: The character between cells.
        width: The usual number of cells in a row.
        spaced: A space follows each delimiter, as when a table is typed by hand.
        literal_quotes: The writer did not use quotes for escaping, so `"Yes"` keeps them.
    """

    delimiter: str
    width: int = 0
    spaced: bool = False
    literal_quotes: bool = False


def _describe_fault(error: csv.Error) -> str:
    if "field limit" in str(error):
        return f"a cell of over {MAX_CELL // 2**20} million characters, or a quote that is never closed"
    if "end of data" in str(error):
        return "a quote is opened and never closed"
    return 'text follows a closing quote (inside a quoted cell, write " as "")'


def _parse_quoted(
    number: int, first_line: str, next_line: Callable[[], str | None], dialect: Dialect
) -> tuple[Row, list[str]]:
    """Parse the row that begins with `first_line` by the rules of CSV. Return it, and the lines that were read."""
    lines_read = [first_line]

    def lines() -> Iterator[str]:
        yield first_line
        for line in iter(next_line, None):
            lines_read.append(line)
            yield line

    reader = csv.reader(lines(), delimiter=dialect.delimiter, skipinitialspace=dialect.spaced, strict=True)
    try:
        return Row(number, next(reader)), lines_read
    except csv.Error as error:
        return Row(number, [], _describe_fault(error)), lines_read


def _shows_quoting(line: str) -> bool:
    """Return whether a tab-separated line has a doubled quote, or a cell that is only a quote."""
    cells = line.rstrip("\r\n").split("\t")
    return '""' in line or '"' in cells


def _quotes_are_text(row: Row, lines: list[str], dialect: Dialect) -> bool:
    """Return whether the quotes in `lines` belong to the text, so that parsing them into `row` was a mistake.

    Most tab-separated files are written with no quoting, but spreadsheets do quote theirs.
    """
    if dialect.delimiter != "\t":
        return dialect.width == 1 and row.fault is not None
    if row.fault:
        return True
    if any(line.count("\t") + 1 != dialect.width for line in lines if line.strip()):
        return False
    # Each line is a whole row as it stands, so the quotes count as text unless something shows otherwise.
    if len(lines) > 1:
        return not any(_shows_quoting(line) for line in lines)
    if len(row.cells) != dialect.width:
        return True
    return dialect.literal_quotes and '""' not in lines[0]


def split_rows(lines: Iterable[str], dialect: Dialect) -> Iterator[Row]:
    """Cut lines into rows. A broken row loses only its first line: reading goes on at the next."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))
    unread = iter(lines)
    put_back: deque[str] = deque()

    def next_line() -> str | None:
        return put_back.popleft() if put_back else next(unread, None)

    number = 0
    for line in iter(next_line, None):
        number += 1
        if number == 1 and SEP_LINE.fullmatch(line):
            continue

        if '"' in line:
            row, lines_read = _parse_quoted(number, line, next_line, dialect)
            quotes_are_text = _quotes_are_text(row, lines_read, dialect)
            if quotes_are_text or row.fault:
                put_back.extendleft(reversed(lines_read[1:]))
            else:
                number += len(lines_read) - 1
            if not quotes_are_text:
                yield row
                continue

        cells = line.rstrip("\r\n").split(dialect.delimiter)
        if dialect.spaced:
            cells = [cell.lstrip(" ") for cell in cells]
        yield Row(number, cells)
