"""Excel workbooks, with each cell as the sheet shows it."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from datamodules.errors import DataError
from datamodules.sources.table import Row, Table

MAX_SHARED_STRINGS = 2**30
"""A workbook keeps its texts in one list, which has to fit in memory."""


def _shown(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, int | float):
        # Formats such as 000 and 0.0 are how a sheet keeps 007 and 1.0.
        if digits := re.fullmatch(r"(0+)(?:\.(0+))?(%?)", cell.number_format or ""):
            whole, decimals, percent = len(digits[1]), len(digits[2] or ""), digits[3]
            width = whole + decimals + bool(decimals)
            return f"{value * (100 if percent else 1):0{width}.{decimals}f}{percent}"
        return f"{value:.15g}" if isinstance(value, float) else str(value)
    # Excel stores a carriage return as _x000D_, and openpyxl leaves it so.
    return str(value).replace("_x000D_", "\r")


def _rows(sheet: Any, name: str) -> Iterator[Row]:
    number = 0
    sheet.reset_dimensions()  # Some writers store a size that is too small, and openpyxl believes it.
    try:
        for number, cells in enumerate(sheet.iter_rows(), 1):
            yield Row(number, [_shown(cell) for cell in cells])
    except Exception as error:  # openpyxl lets the errors of zip, XML and its own checks through.
        raise DataError(f"{name}, row {number + 1}: the workbook is damaged ({error}).") from None


def _open(path: Path, name: str) -> Any:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            sizes = {member.filename: member.file_size for member in archive.infolist()}
        if "xl/workbook.xml" not in sizes:
            raise DataError(
                f"{name} is a zip archive but not an .xlsx workbook. Unpack it, or save it as .xlsx or CSV."
            )
        if sizes.get("xl/sharedStrings.xml", 0) > MAX_SHARED_STRINGS:
            raise DataError(f"{name} holds over 1 GiB of text, the limit for a workbook. Save it as CSV.")
        with warnings.catch_warnings(action="ignore"):  # They concern styles.
            return openpyxl.load_workbook(path.open("rb"), read_only=True, data_only=True)
    except DataError:
        raise
    except Exception as error:
        raise DataError(f"{name}: the workbook is cut off or damaged ({error}).") from None


def excel_table(path: Path, name: str, wanted: str | None, preferred: str | None = None) -> Table:
    """Read the sheet named `wanted`; or else the `preferred` one, or the only one with anything on it."""
    sheets = {sheet.title: sheet for sheet in _open(path, name).worksheets}
    if wanted is None and preferred in sheets:
        wanted = preferred
    if wanted is None:
        filled = [title for title, sheet in sheets.items() if any(any(row.cells) for row in _rows(sheet, name))]
        if not filled:
            return Table(iter(()), "Excel")
        if len(filled) > 1:
            raise DataError(f"{name} has the sheets {', '.join(filled)}. Choose one with --data.sheet.")
        wanted = filled[0]
    if wanted not in sheets:
        raise DataError(f"{name} has no sheet {wanted!r}. Give --data.sheet one of: {', '.join(sheets)}.")
    return Table(_rows(sheets[wanted], name), f"Excel, sheet {wanted}", unit="row")
