"""Takes a task's cells out of each row of one file."""

from dataclasses import dataclass, field
from typing import Any

from datamodules.sources.cells import BadRowError, UncalculatedFormula, cell_preview
from datamodules.sources.kept import KeptColumns, as_json_value
from datamodules.sources.roles import normal_name
from datamodules.sources.table import Row

Keys = dict[str, Any]
"""Says where some cells are in a row: by key where rows are dictionaries, and by position where they are lists."""


@dataclass
class CellMap:
    """Takes the rows of one file apart.

    Attributes:
        keys: Where the cell of each role is.
        width: The number of cells in a row.
        description: The choice of columns, in words.
        column_names: The name of each role's column, where columns have names.
        header: The header row, where there is one.
        may_be_short: A row may lack its last cells, as in a spreadsheet.
        may_be_long: A row may have cells beyond the header, as a note beside a spreadsheet's table.
        warnings: Guesses that the user should check.
        flag_keys: Where the cell of each label is, in a table that has a column for each label.
        kept_keys: Where the cells are that are copied into predictions.
        every_column: What copies all cells, if all are to be.
        likely_groups: The names of unused columns that seem to say which rows belong together.
        template: The template that the columns call for. They then have to be found again, for its fields.
    """

    keys: Keys
    width: int
    description: str
    column_names: dict[str, str] = field(default_factory=dict)
    header: list[str] | None = None
    may_be_short: bool = False
    may_be_long: bool = False
    warnings: list[str] = field(default_factory=list)
    flag_keys: Keys = field(default_factory=dict)
    kept_keys: Keys = field(default_factory=dict)
    every_column: KeptColumns | None = None
    likely_groups: list[str] = field(default_factory=list)
    template: str | None = None

    def cells(self, row: Row) -> dict[str, Any]:
        """Return a row's cells by role. With columns of flags, the target is a dictionary of the cells by label."""
        cells = self._select(row, self.keys)
        if any(isinstance(cell, UncalculatedFormula) for cell in cells.values()):
            raise BadRowError("a formula has no value yet (open the workbook in a spreadsheet program, and save it)")
        if self.flag_keys:
            cells["target"] = self._select(row, self.flag_keys)
        return cells

    def kept_cells(self, row: Row) -> dict[str, Any] | None:
        """Return the cells to copy into a row's prediction, if any are to be. Those that cannot be found are None."""
        if self.every_column is not None:
            return self.every_column.all_cells(row, self.width)
        if not self.kept_keys:
            return None
        try:
            cells = self._select(row, self.kept_keys)
        except BadRowError:
            return dict.fromkeys(self.kept_keys)
        return {name: as_json_value(cell) for name, cell in cells.items()}

    def _select(self, row: Row, keys: Keys) -> dict[str, Any]:
        if row.fault:
            raise BadRowError(row.fault)
        cells = row.cells
        expects_dictionary = isinstance(self.keys["input"], str)
        if isinstance(cells, dict) != expects_dictionary:
            raise BadRowError("this row is not of the same kind as the first")

        if isinstance(cells, dict):
            try:
                return {name: cells[key] for name, key in keys.items()}
            except KeyError:
                return _select_by_normal_names(cells, keys)

        if len(cells) != self.width:
            cells = self._padded(cells)
        if self._repeats_header(cells):
            raise BadRowError("the header is repeated")
        return {name: cells[position] for name, position in keys.items()}

    def _repeats_header(self, cells: list[Any]) -> bool:
        header = self.header
        if not header or self.width == 1:
            return False
        if self.may_be_short:  # In a sheet's header of two rows, some names are merged over both.
            return all(cells[key] == header[key] != "" for key in self.keys.values())
        # Files that were concatenated may have a byte-order mark before each header.
        return cells[1:] == header[1:] and cell_preview(cells[0]).lstrip("\ufeff") == header[0]

    def _padded(self, cells: list[Any]) -> list[Any]:
        """Pad a row to the table's width. Raise if it has text beyond that, or is short where it may not be."""
        problem = f"{len(cells)} cell(s) where the table has {self.width}"
        if not self.may_be_long and any(cell_preview(cell).strip() for cell in cells[self.width :]):
            advice = (
                "give each column a header" if self.may_be_short else "a cell that holds the delimiter needs quotes"
            )
            raise BadRowError(f"{problem} ({advice})")
        if 0 < len(cells) < self.width and not self.may_be_short:
            raise BadRowError(problem)
        return cells + [None] * (self.width - len(cells))


def _select_by_normal_names(cells: dict[str, Any], keys: Keys) -> dict[str, Any]:
    """Return the cells of a record that spells a key in another way, or lacks it."""
    by_normal_name = {normal_name(key): cell for key, cell in cells.items()}
    for key in keys.values():
        inner_fields = [name for name in cells if name.startswith(f"{key}.")]
        if inner_fields and normal_name(key) not in by_normal_name:
            raise BadRowError(f"{key!r} holds an object here, with the field {inner_fields[0]!r:.60}")
    return {name: by_normal_name.get(normal_name(key)) for name, key in keys.items()}
