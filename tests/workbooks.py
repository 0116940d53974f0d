"""Writing, reading and correcting workbooks as a person would."""

import openpyxl


def write_book(name, rows, formats=None, merged=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for coordinate, number_format in (formats or {}).items():
        book.active[coordinate].number_format = number_format
    for cell_range in merged:
        book.active.merge_cells(cell_range)
    book.save(name)
    return name


def sheet_of(name):
    return openpyxl.load_workbook(name).active


def values_of(name):
    """All rows, the header first."""
    return list(sheet_of(name).values)


def rows_by_header(name):
    header, *rows = values_of(name)
    return [dict(zip(header, row, strict=True)) for row in rows]


def edit(name, **cells):
    book = openpyxl.load_workbook(name)
    for coordinate, value in cells.items():
        book.active[coordinate] = value
    book.save(name)
