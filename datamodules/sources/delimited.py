"""CSV and its relatives: finding the delimiter, and cutting lines into cells."""

import csv
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from datamodules.errors import DataError
from datamodules.sources.table import MAX_CELL, Row
from datamodules.sources.text import CutOffError, TextFile

DELIMITERS = {"\t": "tab", ";": "semicolon", "|": "bar", ",": "comma"}
TITLE_ROWS = 10
"""A header is looked for in this many rows."""
_SAMPLE_LINES = 200
_SAMPLE_CHARACTERS = 2**20
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t|]*\r?\n?', re.IGNORECASE)


@dataclass(frozen=True)
class Dialect:
    """How a file is cut into cells.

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


def _parse_quoted(
    first: str, following: Callable[[], str | None], dialect: Dialect
) -> tuple[list[str] | str, list[str]]:
    """The cells of the row that begins with `first`, or what is wrong; and the lines that it took."""
    taken = [first]

    def lines() -> Iterator[str]:
        yield first
        while (line := following()) is not None:
            taken.append(line)
            yield line

    reader = csv.reader(lines(), delimiter=dialect.delimiter, skipinitialspace=dialect.spaced, strict=True)
    try:
        return next(reader), taken
    except csv.Error as error:
        if "field limit" in str(error):
            return f"a cell of over {MAX_CELL // 2**20} million characters, or a quote that is never closed", taken
        if "end of data" in str(error):
            return "a quote is opened and never closed", taken
        return 'text follows a closing quote (inside a quoted cell, write " as "")', taken


def _quotes_are_text(cells: list[str] | str, taken: list[str], dialect: Dialect) -> bool:
    """Most tab-separated files are written with no quoting, but spreadsheets do quote theirs."""
    if dialect.delimiter != "\t":
        return dialect.width == 1 and isinstance(cells, str)
    if isinstance(cells, str):
        return True
    if any(line.count("\t") + 1 != dialect.width for line in taken if line.strip()):
        return False
    # Each line is a whole row as it stands, so the quotes need a sign that they are a writer's.
    if len(taken) > 1:
        return not any('""' in line or '"' in line.rstrip("\r\n").split("\t") for line in taken)
    return len(cells) != dialect.width or (dialect.literal_quotes and '""' not in taken[0])


def split_rows(lines: Iterable[str], dialect: Dialect) -> Iterator[Row]:
    """Cut lines into rows. A broken row costs its first line only: reading goes on at the next."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))
    source = iter(lines)
    returned: deque[str] = deque()

    def following() -> str | None:
        return returned.popleft() if returned else next(source, None)

    number = 1
    while (line := following()) is not None:
        if number == 1 and _SEP_LINE.fullmatch(line):
            number += 1
            continue
        if '"' in line:
            cells, taken = _parse_quoted(line, following, dialect)
            literal = _quotes_are_text(cells, taken, dialect)
            if not literal and isinstance(cells, list):
                yield Row(number, cells)
                number += len(taken)
                continue
            returned.extendleft(reversed(taken[1:]))
            if not literal:
                yield Row(number, [], str(cells))
                number += 1
                continue
        plain = line.rstrip("\r\n").split(dialect.delimiter)
        yield Row(number, [cell.lstrip(" ") for cell in plain] if dialect.spaced else plain)
        number += 1


def _sample(file: TextFile) -> list[str]:
    lines: list[str] = []
    size = filled = 0
    try:
        for line in file.lines():
            lines.append(line)
            size += len(line)
            filled += bool(line.strip())
            if filled >= _SAMPLE_LINES or size >= _SAMPLE_CHARACTERS:
                break
    except CutOffError:
        if not lines:
            raise
    return lines


@dataclass
class _Trial:
    dialect: Dialect
    regularity: float
    header_at: int | None


def _try(lines: list[str], delimiter: str, is_header: Callable[[list[str]], bool]) -> _Trial:
    first = next((line for line in lines if delimiter in line and not _SEP_LINE.fullmatch(line)), "")
    unquoted = (re.sub(r'"[^"]*"', "", line) for line in lines)
    always_spaced = delimiter != "\t" and all(line.count(delimiter) == line.count(delimiter + " ") for line in unquoted)
    dialect = Dialect(delimiter, spaced=bool(first) and always_spaced)
    if delimiter == "\t":
        counts = Counter(len(row.cells) for row in split_rows(lines, dialect) if len(row.cells) > 1)
        dialect = replace(dialect, width=max(counts, key=counts.__getitem__, default=1))
    rows = [list(row.cells) for row in split_rows(lines, dialect) if row.fault or any(map(str.strip, row.cells))]
    header_at = next((at for at, cells in enumerate(rows[:TITLE_ROWS]) if is_header(cells)), None)
    # A line or two of title must not hide the table of a small file.
    while len(rows) > 2 and len(rows[0]) == 1 and any(len(cells) > 1 for cells in rows[1:TITLE_ROWS]):
        rows.pop(0)
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    width = max(widths, key=widths.__getitem__, default=1)
    regularity = widths[width] / max(len(rows), 1)
    return _Trial(replace(dialect, width=width if width > 1 or delimiter == "\t" else 0), regularity, header_at)


def _has_literal_quotes(file: TextFile) -> bool:
    """Whether some tab-separated cell has quotes that no CSV writer would have left as they are."""
    escaped = re.compile(r'[^"]*|"([^"]|"")*"')
    unfinished = re.compile(r'"([^"]|"")*|([^"]|"")*"|([^"]|"")*')
    try:
        for number, line in enumerate(file.lines()):
            if number == 0 and re.fullmatch(r'("[^"\t]*"\t)+"[^"\t]*"\s*', line):
                return False
            if '"' in line and len(line) < _SAMPLE_CHARACTERS:
                cells = line.rstrip("\r\n").split("\t")
                if any(not escaped.fullmatch(cell) and not unfinished.fullmatch(cell) for cell in cells):
                    return True
    except CutOffError:
        pass  # The pass that reads the rows reports it.
    return False


def find_dialect(
    file: TextFile, given: str | None, is_header: Callable[[list[str]], bool], candidates: str
) -> Dialect | None:
    """The file's dialect, or None if it is not a table of several columns.

    Args:
        file: The text.
        given: The delimiter, if the user named it.
        is_header: Recognises a row of usual column names.
        candidates: The delimiters that make a table by their regularity alone, without such a header.
    """
    lines = _sample(file)
    if given is None and lines and (declared := _SEP_LINE.fullmatch(lines[0])):
        given = declared[1] if declared[1] not in '"\r' else None
    trials = [_try(lines, delimiter, is_header) for delimiter in given or DELIMITERS]
    if given is None:
        headed = [trial for trial in trials if trial.header_at is not None and trial.dialect.width > 1]
        headed = [
            trial
            for trial in headed
            if trial.dialect.delimiter in candidates or (trial.header_at == 0 and trial.regularity >= 0.9)
        ]
        trials = headed or [
            trial for trial in trials if trial.dialect.delimiter in candidates and trial.regularity >= 0.6
        ]
    if not trials:
        return None
    best = max(trial.regularity for trial in trials)
    # Tabs are hardly ever part of a text, so they win even over slightly more regular commas.
    tabs = [trial for trial in trials if trial.dialect.delimiter == "\t" and trial.regularity >= 0.9 * best]
    trials = tabs or [trial for trial in trials if trial.regularity == best]
    trials = [trial for trial in trials if not trial.dialect.spaced] or trials
    if len(trials) > 1:
        names = " or by ".join(DELIMITERS[trial.dialect.delimiter] for trial in islice(trials, 2))
        raise DataError(f"{file.name} can be split by {names}. Choose with --data.delimiter.")
    dialect = trials[0].dialect
    if dialect.delimiter == "\t":
        return replace(dialect, literal_quotes=_has_literal_quotes(file))
    return dialect
