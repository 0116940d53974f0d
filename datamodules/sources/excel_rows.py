"""Reads Excel workbooks, with each cell as the sheet shows it, but never rounded."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from datamodules.errors import DataError
from datamodules.kept_cells import CONTINUED, TypedText
from datamodules.sources.cells import StoredNumber, UncalculatedFormula
from datamodules.sources.header import TITLE_ROWS
from datamodules.sources.kept import typed_time
from datamodules.sources.sheet_markup import read_markup
from datamodules.sources.table import Row, Table

MAX_SHARED_STRINGS = 2**30
"""A workbook keeps its texts in one list, which has to fit in memory."""

# Formats such as 000 and 0.0 are how a sheet keeps 007 and 1.0.
_FIXED_DIGITS = re.compile(r"(?P<whole>0+)(?:\.(?P<decimals>0+))?(?P<percent>%?)")
# Excel stores a control character, such as a carriage return, as _x000D_. openpyxl leaves it so.
_ESCAPED = re.compile(r"_x(00[01][0-9A-F]|005F|FFF[EF])_")
_UNCALCULATED = UncalculatedFormula("#NOT_CALCULATED")


class _SheetNumber(StoredNumber, TypedText):
    """A number as the sheet shows it."""


def _number_text(value: int | float, number_format: str) -> str:
    """Write a number with the zeros that its format adds. A format that would round it is not applied."""
    match = _FIXED_DIGITS.fullmatch(number_format)
    if match is None:
        return f"{value:.15g}" if isinstance(value, float) else str(value)
    width = len(number_format.removesuffix("%"))
    decimals = len(match["decimals"] or "")
    if match["percent"]:
        value *= 100
    formatted = f"{value:0{width}.{decimals}f}"
    exact = f"{value:.15g}"
    is_rounded = isinstance(value, float) and float(formatted) != float(exact)
    return (exact if is_rounded else formatted) + match["percent"]


def _shown_text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, bool):
        return TypedText.of(str(value).upper(), value, "General")
    if isinstance(value, str):
        return _ESCAPED.sub(lambda match: chr(int(match[1], 16)), value)
    number_format = cell.number_format or "General"
    if isinstance(value, int | float):
        return _SheetNumber.of(_number_text(value, number_format), value, number_format)
    is_whole_day = isinstance(value, datetime.datetime) and value.time() == datetime.time()
    return typed_time(str(value.date() if is_whole_day else value), value, number_format)


def _rows(sheet: Any, name: str) -> Iterator[Row]:
    number = 0
    sheet.reset_dimensions()  # Some writers store a size that is too small, and openpyxl believes it.
    try:
        for number, cells in enumerate(sheet.iter_rows(), 1):
            yield Row(number, [_shown_text(cell) for cell in cells])
    except Exception as error:  # openpyxl lets the errors of zip, XML and its own checks through.
        raise DataError(f"{name}, row {number + 1}: the workbook is damaged ({error}).") from None


def _put(cells: list[Any], position: int, cell: str) -> None:
    cells += [""] * (position + 1 - len(cells))
    cells[position] = cell


def _rows_as_shown(sheet: Any, name: str) -> Iterator[Row]:
    """Yield the rows. A cell that is merged over several belongs to each of them that has anything of its own."""
    try:
        markup = read_markup(sheet)
    except Exception as error:  # zip and zlib each raise their own.
        raise DataError(f"{name}: the workbook is damaged ({error}).") from None
    from_above: dict[int, tuple[int, str]] = {}
    for row in _rows(sheet, name):
        cells = list(row.cells)
        for position in markup.uncalculated.get(row.line, ()):
            _put(cells, position, _UNCALCULATED)
        if any(cells):
            for position, (last_row, cell) in from_above.items():
                if row.line <= last_row:
                    _put(cells, position, cell)
        for position, last_row in markup.merged.get(row.line, {}).items():
            from_above[position] = (last_row, cells[position] if position < len(cells) else "")
        yield Row(row.line, cells)


def _with_long_texts_joined(rows: Iterator[Row]) -> Iterator[Row]:
    """Join the texts that lit-text has written over several columns, since one cell could not hold them."""
    continuing: list[int] = []
    for row in rows:
        cells = list(row.cells)
        if not continuing and row.line <= TITLE_ROWS:
            continuing = [position for position in range(1, len(cells)) if cells[position].endswith(CONTINUED)]
            for position in continuing:
                cells[position] = ""
        for position in reversed(continuing):
            if position < len(cells) and (piece := cells.pop(position)):
                cells[position - 1] += piece
        yield Row(row.line, cells)


def _check_archive(path: Path, name: str) -> None:
    """Raise if a zip archive is no workbook, or is too large to load."""
    with zipfile.ZipFile(path) as archive:
        sizes = {member.filename: member.file_size for member in archive.infolist()}
    if "xl/workbook.xml" not in sizes:
        raise DataError(f"{name} is a zip archive but not an .xlsx workbook. Unpack it, or save it as .xlsx or CSV.")
    if sizes.get("xl/sharedStrings.xml", 0) > MAX_SHARED_STRINGS:
        raise DataError(f"{name} holds over 1 GiB of text, the limit for a workbook. Save it as CSV.")


def _open_workbook(path: Path, name: str) -> Any:
    import openpyxl

    try:
        _check_archive(path, name)
        with warnings.catch_warnings(action="ignore"):  # openpyxl warns about styles.
            return openpyxl.load_workbook(path.open("rb"), read_only=True, data_only=True)
    except DataError:
        raise
    except Exception as error:
        raise DataError(f"{name}: the workbook is cut off or damaged ({error}).") from None


def _has_content(sheet: Any, name: str) -> bool:
    return any(any(row.cells) for row in _rows(sheet, name))


def excel_table(path: Path, name: str, *, given_sheet: str | None, preferred_sheet: str | None) -> Table:
    """Read the given sheet. Without one, read the preferred sheet, or else the only sheet with anything on it."""
    sheets = {sheet.title: sheet for sheet in _open_workbook(path, name).worksheets}
    if given_sheet is not None:
        title = given_sheet
    elif preferred_sheet is not None and preferred_sheet in sheets:
        title = preferred_sheet
    else:
        filled_titles = [title for title, sheet in sheets.items() if _has_content(sheet, name)]
        if not filled_titles:
            return Table(iter(()), "Excel")
        if len(filled_titles) > 1:
            raise DataError(f"{name} has the sheets {', '.join(filled_titles)}. Choose one with --data.sheet.")
        title = filled_titles[0]
    if title not in sheets:
        raise DataError(f"{name} has no sheet {title!r}. Give --data.sheet one of: {', '.join(sheets)}.")
    rows = _with_long_texts_joined(_rows_as_shown(sheets[title], name))
    return Table(rows, f"Excel, sheet {title}", unit="row")
