"""Finds where a task's cells are in the rows of one file, and takes them out of each row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import mode
from typing import Any

from datamodules.errors import DataError
from datamodules.sources.cells import BadRowError, UncalculatedFormula, cell_preview, is_empty
from datamodules.sources.column import Column
from datamodules.sources.column_chooser import ColumnChooser
from datamodules.sources.flags import take_flag_columns
from datamodules.sources.groups import looks_like_group
from datamodules.sources.header import Header, find_header
from datamodules.sources.kept import KeptColumns, as_json_value, keeping_role
from datamodules.sources.later_columns import with_fitting_positions
from datamodules.sources.own_columns import own_names, require_known_labels, unread_prediction_warnings
from datamodules.sources.roles import TEMPLATE_OPTION, Role, listed, needs_one_column, normal_name
from datamodules.sources.second_text import no_pair_error
from datamodules.sources.table import ReadOptions, Row, Table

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


def _table_width(names: list[str] | None, sample: list[list[str]]) -> int:
    """Return the usual number of cells. Last columns with no name and no cells are only trailing delimiters."""
    if names:
        width = len(names)
        rows = [names, *sample[:1]]
    else:
        width = mode(len(cells) for cells in sample)
        rows = sample
    while width > 1 and not any(len(cells) >= width and cells[width - 1].strip() for cells in rows):
        width -= 1
    return width


def _sample_columns(names: list[str] | None, sample: list[list[str]], width: int) -> list[Column]:
    columns = []
    for position in range(width):
        name = names[position] if names else ""
        values = [cells[position] for cells in sample if position < len(cells)]
        columns.append(Column(position, name, values))
    return columns


def _describe(roles: Sequence[Role], chosen: dict[str, Column], labels: list[str]) -> str:
    choices = []
    for role in roles:
        if role.name in chosen and role.flag != TEMPLATE_OPTION:
            choices.append(f"{role.name} is {chosen[role.name].label}")
    description = ", ".join(choices)
    if labels:
        description += f", with a column for each of {len(labels):,} labels: {listed(labels)}"
    return description


def _keys_of(columns: Mapping[str, Column | None], by_name: bool) -> Keys:
    keys: Keys = {}
    for name, column in columns.items():
        if column is not None:
            keys[name] = column.name if by_name else column.position
    return keys


@dataclass
class CellFinder:
    """Works out the `CellMap` of one file from its first rows.

    Attributes:
        file_name: The file's name, for messages.
        table: The open file.
        roles: The columns that the task needs.
        options: The user's options for reading.
        keep: The columns to copy into predictions, by their names there.
        keeps_all: Whether to copy every column.
        is_predicting: Whether the rows are to be predicted for, so that no label can be overlooked.
        splitting_roles: The columns of groups and times. They may be columns that the task reads too.
        earlier: The map of the last shard that had a header. A shard without one, as `split -l` leaves them, is read
            like that shard.
    """

    file_name: str
    table: Table
    roles: Sequence[Role]
    options: ReadOptions
    keep: Mapping[str, str | int]
    keeps_all: bool
    is_predicting: bool
    splitting_roles: Sequence[Role]
    earlier: CellMap | None

    def find(self, head: list[Row]) -> tuple[CellMap, list[Row]]:
        """Return the map of a file that begins with the rows `head`, and those of the rows that are data."""
        filled_rows = [row for row in head if not row.fault and not is_empty(row)]
        if not filled_rows:  # Records have their names even where all their cells are blank.
            filled_rows = [row for row in head if row.cells and isinstance(row.cells, dict)]
        if self.table.is_plain_text and self.options.has_pairs:
            raise no_pair_error(self.file_name)
        if self.table.is_plain_text or not filled_rows:
            return CellMap({"input": 0}, width=1, description="each line is an input"), head
        if self.table.column_choice:
            return self._map_of_layout(filled_rows[0], self.table.column_choice), head
        if isinstance(filled_rows[0].cells, dict):
            records = [row.cells for row in filled_rows if isinstance(row.cells, dict)]
            return self._map_by_key(records), head
        list_rows = [row for row in filled_rows if isinstance(row.cells, list)]
        return self._map_by_position(head, list_rows)

    def _map_of_layout(self, first_row: Row, description: str) -> CellMap:
        """Return the map for a layout that has chosen the cells itself, and keys them by role."""
        if self.options.has_pairs or any(role.name == "pair" for role in self.roles):
            raise DataError(
                f"{self.file_name} is {self.table.format_name}, which has no pairs. Leave out --data.pair_column."
            )
        keys = {role.name: role.name for role in self.roles if role.name in first_row.cells}
        return CellMap(keys, width=2, description=description)

    def _map_by_key(self, records: list[dict[str, Any]]) -> CellMap:
        first_spellings: dict[str, str] = {}
        for record in records:
            for key in record:
                first_spellings.setdefault(normal_name(key), key)
        names = list(first_spellings.values())
        sample = [[cell_preview(record.get(name)) for name in names] for record in records]
        return self._choose_columns(_sample_columns(names, sample, len(names)), has_names=True, by_name=True)

    def _map_by_position(self, head: list[Row], filled_rows: list[Row]) -> tuple[CellMap, list[Row]]:
        sample = [[cell_preview(cell) for cell in row.cells] for row in filled_rows]
        earlier = self.earlier
        if earlier and earlier.width != _table_width(None, sample):
            earlier = None
        header = self._find_header(sample, follows_header=earlier is not None)
        if header is not None:
            header_row = filled_rows[header.title_rows]
            body = head[head.index(header_row) + 1 :]
            return self._map_with_header(sample, header, header_row.line), body
        if earlier is not None:
            return self._map_like(earlier), head
        return self._map_without_header(sample), head

    def _find_header(self, sample: list[list[str]], follows_header: bool) -> Header | None:
        is_list_of_values = self.table.format_name.startswith(("JSON", "pickle", "in memory")) and len(sample[0]) == 1
        if is_list_of_values:
            return None
        if own_names(sample[0]):
            return Header(title_rows=0, is_guess=False)
        # The name of a column to keep, or to split by, is a sign of a header too.
        kept_roles = [replace(keeping_role(given), optional=True) for given in self.keep.values()]
        splitting_roles = [replace(role, optional=True) for role in self.splitting_roles]
        return find_header(
            sample,
            [*self.roles, *kept_roles, *splitting_roles],
            file_name=self.file_name,
            has_header=self.options.header,
            follows_header=follows_header,
            expects_header=bool(self.options.like.header),
        )

    def _map_with_header(self, sample: list[list[str]], header: Header, line: int) -> CellMap:
        names = sample[header.title_rows]
        body = sample[header.title_rows + 1 :]
        columns = _sample_columns(names, body, _table_width(names, body))
        cell_map = self._choose_columns(columns, has_names=True, by_name=False)
        cell_map.header = names
        cell_map.description += f"; header on {self.table.unit} {line}"
        if header.is_guess:
            title = f", and the {header.title_rows} row(s) above it as a title" if header.title_rows else ""
            cell_map.warnings.append(
                f"{self.file_name}: took {self.table.unit} {line} as the header{title}. "
                "If it is data, pass --data.header false."
            )
        return cell_map

    def _map_without_header(self, sample: list[list[str]]) -> CellMap:
        columns = _sample_columns(None, sample, _table_width(None, sample))
        cell_map = self._choose_columns(columns, has_names=False, by_name=False)
        cell_map.description += "; no header"
        is_cut_at_commas = len(columns) > 1 and self.table.format_name.startswith("comma")
        if is_cut_at_commas and needs_one_column(self.roles) and self.roles[0].given is None:
            cell_map.warnings.append(
                f"{self.file_name} is cut at its commas. If each whole line is one text, name the file .txt."
            )
        return cell_map

    def _map_like(self, earlier: CellMap) -> CellMap:
        choice = earlier.description.partition(";")[0]
        warning = f"{self.file_name} has no header, and is read like the shard before it: {choice}."
        return replace(earlier, description=f"{choice}; no header", warnings=[warning])

    def _choose_columns(self, columns: list[Column], *, has_names: bool, by_name: bool) -> CellMap:
        """Choose the columns, and return a map that finds their cells `by_name` or else by position."""
        headers = [column.name for column in columns]
        require_known_labels(self.file_name, columns, target=self.roles[-1])
        bookkeeping = (*self.table.bookkeeping, *own_names(headers))
        chooser = ColumnChooser(
            self.file_name, columns, has_names, bookkeeping=bookkeeping, has_pairs=self.options.has_pairs
        )
        kept = {name: chooser.given_column(keeping_role(given), given) for name, given in self.keep.items()}
        splitting = self._find_splitting_columns(chooser)
        flags = take_flag_columns(chooser, self.roles)
        roles = self.roles[:-1] if flags else self.roles  # The flags are the target.
        roles = with_fitting_positions(chooser, roles, self.options.like.column_count)
        chooser.choose(roles)
        if "pair" in chooser.chosen and all(role.name != "pair" for role in roles):
            roles = [roles[0], Role("pair"), *roles[1:]]
        chosen = {role.name: chooser.chosen[role.name] for role in roles if role.name in chooser.chosen}
        if not self.is_predicting:
            chooser.warnings += unread_prediction_warnings(self.file_name, columns, chosen.get("target"))
        flag_keys = _keys_of(flags, by_name)
        is_untyped = self.table.format_name.endswith("-separated")
        kept_columns = KeptColumns(headers if has_names else None, _keys_of(chosen, by_name), flag_keys, is_untyped)
        return CellMap(
            keys=_keys_of(chosen | splitting, by_name),
            width=len(columns),
            description=_describe([*roles, *self.splitting_roles], chosen | splitting, labels=list(flags)),
            column_names=_keys_of(chosen | splitting, by_name=True) if has_names else {},
            may_be_short=self.table.unit == "row",
            may_be_long=self.is_predicting and has_names and self.table.unit == "row",
            warnings=chooser.warnings,
            flag_keys=flag_keys,
            kept_keys={kept_columns.described(name, key): key for name, key in _keys_of(kept, by_name).items()},
            every_column=kept_columns if self.keeps_all else None,
            likely_groups=[column.name for column in chooser.unused_columns() if looks_like_group(column)],
            template=chooser.template,
        )

    def _find_splitting_columns(self, chooser: ColumnChooser) -> dict[str, Column]:
        """Return the columns of groups and times by their roles, and set them aside in the chooser."""
        found = {}
        for role in self.splitting_roles:
            assert role.given is not None
            column = chooser.given_column(role, role.given)
            if column is not None:
                found[role.name] = column
        chooser.splitting_columns = list(found.values())
        return found
