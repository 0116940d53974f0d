"""Finds the delimiter and the quoting of a text file, by trying each delimiter on its first lines."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import mode

from datamodules.errors import DataError
from datamodules.sources.delimited import SEP_LINE, Dialect, split_rows
from datamodules.sources.header import TITLE_ROWS
from datamodules.sources.text import CutOffError, TextFile

DELIMITERS = {"\t": "tab", ";": "semicolon", "|": "bar", ",": "comma"}
_SAMPLE_LINES = 200
_SAMPLE_CHARACTERS = 2**20

_QUOTED_TEXT = re.compile(r'"[^"]*"')
_ALL_CELLS_QUOTED = re.compile(r'("[^"\t]*"\t)+"[^"\t]*"\s*')
# A cell as a CSV writer leaves it: without quotes, or inside quotes and with its own quotes doubled.
_VALID_CSV_CELL = re.compile(r'[^"]*|"([^"]|"")*"')
# The start, the end or the middle of a quoted cell that has a tab or a line break inside.
_PIECE_OF_VALID_CSV_CELL = re.compile(r'"([^"]|"")*|([^"]|"")*"|([^"]|"")*')

HeaderTest = Callable[[list[str]], bool]


@dataclass
class _Trial:
    """The outcome of splitting the first lines by one delimiter.

    Attributes:
        regularity: The share of rows that have the usual number of cells.
        header_index: The index of the first row that looks like a header, if any does.
    """

    dialect: Dialect
    regularity: float
    header_index: int | None


def _first_lines(file: TextFile) -> list[str]:
    lines: list[str] = []
    characters = 0
    non_blank_lines = 0
    try:
        for line in file.lines():
            lines.append(line)
            characters += len(line)
            if line.strip():
                non_blank_lines += 1
            if non_blank_lines >= _SAMPLE_LINES or characters >= _SAMPLE_CHARACTERS:
                break
    except CutOffError:
        if not lines:
            raise
    return lines


def _declared_delimiter(lines: list[str]) -> str | None:
    """Return the delimiter that a first line such as `sep=;` names."""
    match = SEP_LINE.fullmatch(lines[0]) if lines else None
    if match is None or match[1] in '"\r':
        return None
    return match[1]


def _is_spaced(lines: list[str], delimiter: str) -> bool:
    """Return whether the delimiter occurs, and is followed by a space wherever it stands outside quotes."""
    if delimiter == "\t":
        return False
    if not any(delimiter in line and not SEP_LINE.fullmatch(line) for line in lines):
        return False
    unquoted_lines = (_QUOTED_TEXT.sub("", line) for line in lines)
    return all(line.count(delimiter) == line.count(f"{delimiter} ") for line in unquoted_lines)


def _usual_width(row_widths: list[int]) -> int:
    """Return the most common number of cells among the rows that have several, or 1 if none has."""
    widths = [width for width in row_widths if width > 1]
    return mode(widths) if widths else 1


def _filled_rows(lines: list[str], dialect: Dialect) -> list[list[str]]:
    """Return the cells of each row that is not blank. A broken row counts, and has no cells."""
    rows = []
    for row in split_rows(lines, dialect):
        if row.fault or any(cell.strip() for cell in row.cells):
            rows.append(list(row.cells))
    return rows


def _without_title(row_widths: list[int]) -> list[int]:
    """Drop the first rows of one cell, so that a line or two of title does not hide the table of a small file."""
    while len(row_widths) > 2 and row_widths[0] == 1 and max(row_widths[1:TITLE_ROWS]) > 1:
        row_widths = row_widths[1:]
    return row_widths


def _try_delimiter(lines: list[str], delimiter: str, is_header: HeaderTest) -> _Trial:
    dialect = Dialect(delimiter, spaced=_is_spaced(lines, delimiter))
    if delimiter == "\t":
        # Whether quotes are text depends on the width, so estimate the width first.
        first_widths = [len(row.cells) for row in split_rows(lines, dialect)]
        dialect = replace(dialect, width=_usual_width(first_widths))

    rows = _filled_rows(lines, dialect)
    header_index = next((index for index, cells in enumerate(rows[:TITLE_ROWS]) if is_header(cells)), None)
    row_widths = _without_title([len(cells) for cells in rows])
    width = _usual_width(row_widths)
    regularity = row_widths.count(width) / len(row_widths) if width > 1 else 0.0
    if width > 1 or delimiter == "\t":
        dialect = replace(dialect, width=width)
    return _Trial(dialect, regularity, header_index)


def _has_convincing_header(trial: _Trial, candidates: str) -> bool:
    if trial.header_index is None or trial.dialect.width <= 1:
        return False
    if trial.dialect.delimiter in candidates:
        return True
    return trial.header_index == 0 and trial.regularity >= 0.9


def _plausible_trials(trials: list[_Trial], candidates: str) -> list[_Trial]:
    """Return the trials that found a header or, if none did, those that found regular rows."""
    with_header = [trial for trial in trials if _has_convincing_header(trial, candidates)]
    if with_header:
        return with_header
    return [trial for trial in trials if trial.dialect.delimiter in candidates and trial.regularity >= 0.6]


def _best_dialect(trials: list[_Trial], file_name: str) -> Dialect:
    """Return the dialect with the most regular rows. Raise if two are equally good."""
    best_regularity = max(trial.regularity for trial in trials)
    for trial in trials:
        # Tabs are hardly ever part of a text, so they win even over slightly more regular commas.
        if trial.dialect.delimiter == "\t" and trial.regularity >= 0.9 * best_regularity:
            return trial.dialect

    dialects = [trial.dialect for trial in trials if trial.regularity == best_regularity]
    if not all(dialect.spaced for dialect in dialects):
        dialects = [dialect for dialect in dialects if not dialect.spaced]
    if len(dialects) > 1:
        names = " or by ".join(DELIMITERS[dialect.delimiter] for dialect in dialects[:2])
        raise DataError(f"{file_name} can be split by {names}. Choose with --data.delimiter.")
    return dialects[0]


def _has_literal_quotes(file: TextFile) -> bool:
    """Return whether some tab-separated cell has quotes that no CSV writer would have left as they are."""
    try:
        for index, line in enumerate(file.lines()):
            if index == 0 and _ALL_CELLS_QUOTED.fullmatch(line):
                return False
            if '"' not in line or len(line) >= _SAMPLE_CHARACTERS:
                continue
            for cell in line.rstrip("\r\n").split("\t"):
                if not _VALID_CSV_CELL.fullmatch(cell) and not _PIECE_OF_VALID_CSV_CELL.fullmatch(cell):
                    return True
    except CutOffError:
        pass  # The pass that reads the rows reports it.
    return False


def _with_quoting(dialect: Dialect, file: TextFile) -> Dialect:
    if dialect.delimiter != "\t":
        return dialect
    return replace(dialect, literal_quotes=_has_literal_quotes(file))


def dialect_with_delimiter(file: TextFile, delimiter: str) -> Dialect:
    """Return the dialect of a file whose delimiter is known."""
    trial = _try_delimiter(_first_lines(file), delimiter, is_header=lambda cells: False)
    return _with_quoting(trial.dialect, file)


def find_dialect(file: TextFile, is_header: HeaderTest, candidates: str) -> Dialect | None:
    """Return the file's dialect, or None if it is not a table of several columns.

    Args:
        file: The text.
        is_header: Recognises a row of usual column names.
        candidates: The delimiters to accept for regular rows alone. The others are accepted only with a header.
    """
    lines = _first_lines(file)
    if delimiter := _declared_delimiter(lines):
        return dialect_with_delimiter(file, delimiter)
    trials = [_try_delimiter(lines, delimiter, is_header) for delimiter in DELIMITERS]
    trials = _plausible_trials(trials, candidates)
    if not trials:
        return None
    return _with_quoting(_best_dialect(trials, file.name), file)
