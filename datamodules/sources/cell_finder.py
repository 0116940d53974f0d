"""Finds the header and the task's columns in the first rows of a file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import mode
from typing import Any

from datamodules.errors import DataError
from datamodules.sources.cell_map import CellMap, Keys
from datamodules.sources.cells import cell_preview, is_empty
from datamodules.sources.column import Column
from datamodules.sources.column_choice import ColumnChoice
from datamodules.sources.column_chooser import choose_columns
from datamodules.sources.flags import take_flag_columns
from datamodules.sources.groups import looks_like_group
from datamodules.sources.header import Header, find_header
from datamodules.sources.kept import KeptColumns, keeping_role
from datamodules.sources.later_columns import with_fitting_positions
from datamodules.sources.own_columns import own_names, require_known_labels, unread_prediction_warnings
from datamodules.sources.roles import TEMPLATE_OPTION, Role, listed, needs_one_column, normal_name
from datamodules.sources.second_text import no_pair_error
from datamodules.sources.table import ReadOptions, Row, Table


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
        return self._map_of_columns(_sample_columns(names, sample, len(names)), has_names=True, by_name=True)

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
        cell_map = self._map_of_columns(columns, has_names=True, by_name=False)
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
        cell_map = self._map_of_columns(columns, has_names=False, by_name=False)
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

    def _map_of_columns(self, columns: list[Column], *, has_names: bool, by_name: bool) -> CellMap:
        """Choose the columns, and return a map that finds their cells `by_name` or else by position."""
        headers = [column.name for column in columns]
        require_known_labels(self.file_name, columns, target=self.roles[-1])
        bookkeeping = (*self.table.bookkeeping, *own_names(headers))
        choice = ColumnChoice(
            self.file_name, columns, has_names, bookkeeping=bookkeeping, has_pairs=self.options.has_pairs
        )
        kept = {name: choice.given_column(keeping_role(given), given) for name, given in self.keep.items()}
        splitting = self._find_splitting_columns(choice)
        flags = take_flag_columns(choice, self.roles)
        roles = self.roles[:-1] if flags else self.roles  # The flags are the target.
        roles = with_fitting_positions(choice, roles, self.options.like.column_count)
        choose_columns(choice, roles)
        if "pair" in choice.chosen and all(role.name != "pair" for role in roles):
            roles = [roles[0], Role("pair"), *roles[1:]]
        chosen = {role.name: choice.chosen[role.name] for role in roles if role.name in choice.chosen}
        if not self.is_predicting:
            choice.warnings += unread_prediction_warnings(self.file_name, columns, chosen.get("target"))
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
            warnings=choice.warnings,
            flag_keys=flag_keys,
            kept_keys={kept_columns.described(name, key): key for name, key in _keys_of(kept, by_name).items()},
            every_column=kept_columns if self.keeps_all else None,
            likely_groups=[column.name for column in choice.unused_columns() if looks_like_group(column)],
            template=choice.template,
        )

    def _find_splitting_columns(self, choice: ColumnChoice) -> dict[str, Column]:
        """Return the columns of groups and times by their roles, and set them aside."""
        found = {}
        for role in self.splitting_roles:
            assert role.given is not None
            column = choice.given_column(role, role.given)
            if column is not None:
                found[role.name] = column
        choice.splitting_columns = list(found.values())
        return found
