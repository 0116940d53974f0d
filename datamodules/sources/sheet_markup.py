"""Finds in a sheet's XML what openpyxl does not tell while it streams: merged cells, and formulas without a value."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, Any

_CHUNK_BYTES = 2**20
_OVERLAP_BYTES = 2**16
"""No match is longer than this: a formula has at most 8,192 characters."""
_MERGED = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
# A formula that has given the empty text has a type, `t="str"`. One that was never calculated has none.
_UNCALCULATED = re.compile(rb'<c r="([A-Z]+\d+)"(?: s="\d+")?><f[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>')


@dataclass
class SheetMarkup:
    """What is special about some cells of a sheet. Rows count from 1, and columns from 0.

    Attributes:
        merged: For each row in which merged cells begin, the column and the last row of each.
        uncalculated: For each row, the columns that have a formula and not its value. A program has written those.
    """

    merged: dict[int, dict[int, int]] = field(default_factory=dict)
    uncalculated: dict[int, set[int]] = field(default_factory=dict)


def _overlapping_chunks(file: IO[bytes]) -> Iterator[bytes]:
    chunk = b""
    while more := file.read(_CHUNK_BYTES):
        chunk = chunk[-_OVERLAP_BYTES:] + more
        yield chunk


def read_markup(sheet: Any) -> SheetMarkup:
    """Look through a sheet of a read-only workbook. The merged cells are listed only after its last row."""
    from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries

    markup = SheetMarkup()
    with sheet._get_source() as file:  # noqa: SLF001 (a read-only sheet has no other way to its XML)
        for chunk in _overlapping_chunks(file):
            for cell_range in _MERGED.findall(chunk):
                column, first_row, _, last_row = range_boundaries(cell_range.decode())
                if last_row > first_row:
                    markup.merged.setdefault(first_row, {})[column - 1] = last_row
            if b"<f" not in chunk:
                continue
            for coordinate in _UNCALCULATED.findall(chunk):
                row, column = coordinate_to_tuple(coordinate.decode())
                markup.uncalculated.setdefault(row, set()).add(column - 1)
    return markup
