"""Writes rows as a workbook of one sheet, in flat memory. The rows are seen twice: first to lay out the columns."""

import logging
import shutil
import tempfile
import textwrap
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import IO, Any

from callbacks.edited_workbooks import AUTHOR
from callbacks.sheet_cells import MAX_CHARACTERS, Cell, SheetColumn, as_cell, pieces
from callbacks.sheet_columns import LEADING_COLUMNS, NEEDS_REVIEW, Columns, prediction_columns
from datamodules.errors import DataError
from datamodules.kept_cells import CONTINUED, KeptName

log = logging.getLogger(__name__)

MAX_ROWS = 1_048_575
"""A sheet has room for this many rows under its header."""
MAX_COLUMNS = 16_384

_OTHER_FORMATS = "Write .csv, .parquet or .jsonl instead."
_LONGEST_TITLE = 31
_WIDEST = 60
_FILTER_BUTTON_WIDTH = 4
_LONGEST_WRAPPED_TEXT = 6 * _WIDEST
_MOST_LINES = 12
_LINE_POINTS = 15
_FITTED_ROWS = 20_000
"""XlsxWriter keeps each height in memory, so only this many rows get one."""
_USERS_HEADER = {"bold": True, "bg_color": "#E7E6E6", "bottom": 1}
_OWN_HEADER = {"bold": True, "bg_color": "#1F4E78", "font_color": "#FFFFFF", "bottom": 1}
_MARKED_ROW = {"bg_color": "#FFF2CC", "border": 1, "border_color": "#D9D9D9"}


def require_rows_fit(path: Path, row_count: int) -> None:
    """Raise if a sheet cannot hold this many rows."""
    if row_count > MAX_ROWS:
        raise DataError(f"{path} would have over {MAX_ROWS:,} rows, the limit of a sheet. {_OTHER_FORMATS}")


def _cell_format(book: Any, number_format: str, is_marked: bool, wraps: bool = False) -> Any:
    from openpyxl.styles.numbers import BUILTIN_FORMATS_REVERSE

    # openpyxl spells a built-in format in the American way. By its number, a date follows the reader's own locale.
    stored_format = BUILTIN_FORMATS_REVERSE.get(number_format, number_format)
    colours = _MARKED_ROW if is_marked else {}
    # A number stands at the right of its cell, and would touch a text in the next one.
    indent = {"align": "left", "indent": 1} if number_format == "@" else {}
    return book.add_format({"num_format": stored_format, "text_wrap": wraps, "valign": "top"} | indent | colours)


def _fit_height(sheet: Any, row_number: int, cells: Iterable[Cell]) -> None:
    """Make room for a row's wrapped texts. LibreOffice does not do that when it opens a workbook."""
    most_lines = 1
    for cell in cells:
        if isinstance(cell, str) and len(cell) <= _LONGEST_WRAPPED_TEXT:
            line_count = sum(len(textwrap.wrap(line, _WIDEST)) or 1 for line in cell.splitlines())
            most_lines = max(most_lines, line_count)
    if most_lines > 1:
        sheet.set_row(row_number, min(most_lines, _MOST_LINES) * _LINE_POINTS)


class Sheet:
    """Takes note of records as they come, and writes them once all have.

    Args:
        path: The workbook, for messages.
        title: The name of its sheet.
        to_columns: Spreads a record over columns.
        marking_column: A row is coloured if its cell in this column is filled.
    """

    def __init__(
        self,
        path: Path,
        title: str = "Predictions",
        to_columns: Callable[[Mapping[str, Any]], Columns] = prediction_columns,
        marking_column: str = NEEDS_REVIEW,
    ) -> None:
        self._path = path
        self._title = title
        self._to_columns = to_columns
        self._marking_column = marking_column
        self._columns: dict[tuple[str, str], SheetColumn] = {}
        self._row_count = 0
        self._width = 0

    def row_of(self, record: Mapping[str, Any]) -> dict[str, Cell]:
        """Return a record's filled cells, by the numbers of their columns. `write` takes such rows."""
        self._row_count += 1
        require_rows_fit(self._path, self._row_count)
        row = {}
        for name, value in self._to_columns(record):
            column = self._column(name)
            is_probability = not column.is_users and ("probability" in name or name == "confidence")
            cell = as_cell(value, "0.000" if is_probability else "General")
            if cell == "":
                continue
            span_before = column.span
            column.measure(value, cell, is_untyped=isinstance(name, KeptName) and name.is_untyped)
            self._widen(column.span - span_before)
            row[str(column.number)] = cell
        return row

    def _column(self, name: str) -> SheetColumn:
        if isinstance(name, KeptName):
            # The texts of all shards share a column, and so do their labels, whatever each file calls them.
            key = ("role", name.role) if name.role else ("kept", str(name))
            header = name.header
        else:
            key = ("own", name)
            header = name
        if key not in self._columns:
            self._widen(1)
            self._columns[key] = SheetColumn(header, len(self._columns), is_users=isinstance(name, KeptName))
        return self._columns[key]

    def _widen(self, column_count: int) -> None:
        self._width += column_count
        if self._width > MAX_COLUMNS:
            raise DataError(
                f"{self._path} would have over {MAX_COLUMNS:,} columns, the limit of a sheet. {_OTHER_FORMATS}"
            )

    def _laid_out(self) -> dict[int, SheetColumn]:
        """Return the columns by their positions in the sheet: first the user's, and then ours."""
        users = [column for column in self._columns.values() if column.is_users]
        own = {column.header: column for column in self._columns.values() if not column.is_users}
        leading = [own.pop(name) for name in LEADING_COLUMNS if name in own]
        by_position = {}
        position = 0
        for column in (*users, *leading, *own.values()):
            by_position[position] = column
            position += column.span
        return by_position

    def _header_of(self, column: SheetColumn, taken: set[str]) -> str:
        """Return a column's header. One of the user's that is named like one of ours gets `kept_` before it."""
        header = column.header
        if column.is_users and ("own", header.strip().casefold()) in self._columns:
            while header.casefold() in taken or header == column.header:
                header = f"kept_{header.strip()}"
        return str(as_cell(header))

    def _write_header(self, book: Any, sheet: Any, columns: Mapping[int, SheetColumn]) -> None:
        users_style = book.add_format(_USERS_HEADER)
        own_style = book.add_format(_OWN_HEADER)
        taken = {column.header.casefold() for column in columns.values()}
        for position, column in columns.items():
            header = self._header_of(column, taken)
            style = users_style if column.is_users else own_style
            width = min(max(column.longest + 3, len(header) + _FILTER_BUTTON_WIDTH), _WIDEST)
            sheet.set_column(position, position + column.span - 1, width)
            sheet.write_string(0, position, header, style)
            for further in range(1, column.span):
                sheet.write_string(0, position + further, header + CONTINUED, style)
            if column.span > 1:
                log.warning(
                    "A cell holds %s characters. In %s, longer ones of %r go on in the next column(s).",
                    f"{MAX_CHARACTERS:,}",
                    self._path,
                    header,
                )

    def _arrange(self, sheet: Any) -> None:
        """Freeze the header, add its filters, and fit the sheet to a page's width."""
        from xlsxwriter.utility import xl_range

        table = (0, 0, self._row_count, self._width - 1)
        sheet.freeze_panes(1, 0)
        sheet.autofilter(*table)
        sheet.ignore_errors({"number_stored_as_text": xl_range(*table)})
        sheet.set_landscape()
        sheet.fit_to_pages(1, 0)
        sheet.repeat_rows(0)

    def _write_rows(
        self, book: Any, sheet: Any, columns: Mapping[int, SheetColumn], rows: Iterable[Mapping[str, Cell]]
    ) -> None:
        format_of = cache(partial(_cell_format, book))
        marks = self._columns["own", self._marking_column]
        by_number = {str(column.number): (position, column) for position, column in columns.items()}
        for row_number, row in enumerate(rows, 1):
            if row_number <= _FITTED_ROWS:
                _fit_height(sheet, row_number, row.values())
            is_marked = str(marks.number) in row
            if is_marked:
                sheet.write_row(row_number, 0, [None] * self._width, format_of("General", is_marked))
            for column_number, given in row.items():
                position, column = by_number[column_number]
                cell = column.typed(given) if isinstance(given, str) else given
                if isinstance(cell, str):
                    # The format "@" keeps a text text when a person edits it. A long one would make its row too high.
                    text_format = format_of("@", is_marked, wraps=len(cell) <= _LONGEST_WRAPPED_TEXT)
                    for further, piece in enumerate(pieces(cell)):
                        sheet.write_string(row_number, position + further, piece, text_format)
                else:
                    value, number_format = cell
                    write = sheet.write_boolean if isinstance(value, bool) else sheet.write_number
                    write(row_number, position, value, format_of(number_format, is_marked))

    def write(self, file: IO[bytes], rows: Iterable[Mapping[str, Cell]], scratch_folder: Path | None) -> None:
        """Write the workbook. Its parts wait in `scratch_folder`, or else in the system's temporary folder."""
        import xlsxwriter

        with tempfile.TemporaryDirectory(prefix=".", dir=scratch_folder) as scratch:
            # After a failure XlsxWriter leaves its archive open, and would later write to `file` when that is closed.
            whole = Path(scratch, "book.xlsx")
            book = xlsxwriter.Workbook(whole, {"constant_memory": True, "tmpdir": scratch, "use_zip64": True})
            book.set_properties({"author": AUTHOR})
            sheet = book.add_worksheet(self._title[:_LONGEST_TITLE])
            columns = self._laid_out()
            if columns:
                self._write_header(book, sheet, columns)
                self._arrange(sheet)
                self._write_rows(book, sheet, columns, rows)
            try:
                book.close()
            except xlsxwriter.exceptions.FileCreateError as error:  # It wraps the error of a full disk.
                raise error.args[0] from None
            with whole.open("rb") as written:
                shutil.copyfileobj(written, file)
