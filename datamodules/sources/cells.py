"""Where a task's cells are in the rows of one file."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from datamodules.errors import DataError
from datamodules.sources.columns import Columns
from datamodules.sources.flags import flag_columns
from datamodules.sources.header import find_header
from datamodules.sources.kept import as_typed, keeping_role
from datamodules.sources.later_columns import with_fitting_positions
from datamodules.sources.roles import TEMPLATE_OPTION, Role, listed, normal_name
from datamodules.sources.table import MAX_CELL, ReadOptions, Row, Table, TrainingFile

Keep = Mapping[str, str | int]
_SURROGATE = re.compile("[\ud800-\udfff]")


class BadRowError(Exception):
    """A row cannot be used. The reader adds the place, and stops or skips."""


def cell_text(value: Any) -> str:
    """A cell that has to be one value."""
    if isinstance(value, str):
        if len(value) > MAX_CELL:
            raise BadRowError(f"a cell of over {MAX_CELL // 2**20} million characters, the limit")
        if not value.isascii() and _SURROGATE.search(value):
            raise BadRowError("half of a UTF-16 surrogate pair, which is no character")
        return value
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list | dict | bytes):
        raise BadRowError(f"a cell holds {type(value).__name__} data where text is needed")
    return str(value)


def running_text(value: Any, any_list: bool = False) -> str:
    """A cell that is one value, or a list of sentences. One of words or token ids is likely another task's."""
    if not isinstance(value, list):
        return cell_text(value)
    parts = list(map(cell_text, value))
    if (
        not any_list
        and len(parts) > 1
        and all(len(each.split()) < 2 for each in parts)
        and any(map(str.isascii, parts))
    ):
        raise BadRowError("a cell holds a list of words or numbers where text is needed")
    return cell_text(" ".join(parts))


def _glimpse(value: Any) -> str:
    """A cell as text, for judging columns by."""
    if isinstance(value, list | dict):
        return " ".join(each for each in value if isinstance(each, str)) or "..." * bool(value)
    return "" if value is None else str(value)[:1000]


def is_empty(row: Row) -> bool:
    """Whether no cell holds anything."""
    cells = row.cells.values() if isinstance(row.cells, dict) else row.cells
    return not row.fault and not any(cell is not None and (not isinstance(cell, str) or cell.strip()) for cell in cells)


@dataclass
class CellMap:
    """How to take a row apart.

    Attributes:
        places: The key or the position of each role's cell.
        width: The cells in a row.
        description: The choice, in words.
        names: The name of each role's column, where columns have names.
        header: The header row, where there is one.
        may_be_short: A row may lack its last cells, as in a spreadsheet.
        warnings: Guesses that the user should check.
        flags: The key or the position of each label's cell, where each has a column.
        kept: The same for the cells to copy into predictions.
    """

    places: dict[str, Any]
    width: int
    description: str
    names: dict[str, str] = field(default_factory=dict)
    header: list[str] | None = None
    may_be_short: bool = False
    warnings: list[str] = field(default_factory=list)
    flags: dict[str, Any] = field(default_factory=dict)
    kept: dict[str, Any] = field(default_factory=dict)

    def kept_cells(self, row: Row) -> dict[str, Any]:
        """They are None in a row that cannot be taken apart."""
        try:
            return {name: as_typed(cell) for name, cell in self._cells(row, self.kept).items()}
        except BadRowError:
            return dict.fromkeys(self.kept)

    def cells(self, row: Row) -> dict[str, Any]:
        """By role. Columns of flags give a target that is a dictionary by label."""
        found = self._cells(row, self.places)
        return found | {"target": self._cells(row, self.flags)} if self.flags else found

    def _cells(self, row: Row, places: dict[str, Any]) -> dict[str, Any]:
        if row.fault:
            raise BadRowError(row.fault)
        cells = row.cells
        if isinstance(cells, dict) != isinstance(self.places["input"], str):
            raise BadRowError("this row is not of the same kind as the first")
        if isinstance(cells, dict):
            if any(key not in cells for key in places.values()):
                by_name = {normal_name(key): value for key, value in cells.items()}
                return {role: by_name.get(normal_name(key)) for role, key in places.items()}
            return {role: cells[key] for role, key in places.items()}
        if len(cells) != self.width:
            spills = any(_glimpse(cell).strip() for cell in cells[self.width :])
            if spills or (len(cells) < self.width and not self.may_be_short and cells):
                hint = " (a cell that holds the delimiter needs quotes)" if spills else ""
                raise BadRowError(f"{len(cells)} cell(s) where the table has {self.width}{hint}")
            cells = cells + [None] * (self.width - len(cells))
        if (
            self.header
            and self.width > 1
            and cells[1:] == self.header[1:]
            and _glimpse(cells[0]).lstrip("\ufeff") == self.header[0]
        ):
            raise BadRowError("the header is repeated")
        return {role: cells[at] for role, at in places.items()}


def _chosen(
    file: str,
    names: list[str] | None,
    sample: list[list[str]],
    width: int,
    roles: Sequence[Role],
    keep: Keep,
    like: TrainingFile,
) -> CellMap:
    columns = Columns(file, names, [[cells[at] for cells in sample if at < len(cells)] for at in range(width)])
    kept = {name: columns.position(keeping_role(given), given) for name, given in keep.items()}
    flags = flag_columns(columns, list(roles))
    roles = with_fitting_positions(columns, roles[:-1] if flags else roles, like.column_count)
    columns.choose(roles)
    chosen = {role.name: columns.chosen[role.name] for role in roles if role.name in columns.chosen}
    fields = {role.name for role in roles if role.flag == TEMPLATE_OPTION}
    description = ", ".join(f"{role} is {columns.label(at)}" for role, at in chosen.items() if role not in fields)
    named = {role: names[at] for role, at in chosen.items()} if names else {}
    description += f", with a column for each of {len(flags):,} labels: {listed(list(flags))}" * bool(flags)
    return CellMap(chosen, width, description, named, warnings=columns.warnings, flags=flags, kept=kept)


def _by_key(file: str, records: list[dict[str, Any]], roles: Sequence[Role], keep: Keep, like: TrainingFile) -> CellMap:
    first_spelling: dict[str, str] = {}
    for key in (key for record in records for key in record):
        first_spelling.setdefault(normal_name(key), key)
    names = list(first_spelling.values())
    sample = [[_glimpse(record.get(key)) for key in names] for record in records]
    cell_map = _chosen(file, names, sample, len(names), roles, keep, like)
    flags, kept = ({name: names[at] for name, at in each.items()} for each in (cell_map.flags, cell_map.kept))
    return replace(cell_map, places=cell_map.names, flags=flags, kept=kept)


def _width(names: list[str] | None, sample: list[list[str]]) -> int:
    """The usual number of cells. Columns at the end with no name and no cells are only trailing delimiters."""
    widths = [len(cells) for cells in sample]
    width = len(names) if names else max(widths, key=widths.count)
    witnesses = [names, *sample[:1]] if names else sample
    while width > 1 and not any(cell.strip() for cells in witnesses for cell in cells[width - 1 : width]):
        width -= 1
    return width


def find_cells(
    file: str,
    table: Table,
    head: list[Row],
    roles: Sequence[Role],
    options: ReadOptions,
    earlier: CellMap | None,
    keep: Keep,
) -> tuple[CellMap, list[Row]]:
    """The cells of a file that begins with `head`, and those rows of `head` that are data.

    A shard without a header is read like the `earlier` one that had one, as after `split -l`.
    """
    sound = [row for row in head if not row.fault and not is_empty(row)]
    if table.plain or not sound:
        return CellMap({"input": 0}, 1, "each line is an input"), head
    if table.placed:
        if "pair" in (names_needed := [role.name for role in roles]):
            raise DataError(f"{file} is {table.form}, which has no pairs. Leave out --data.pair_column.")
        return CellMap({name: name for name in names_needed if name in sound[0].cells}, 2, table.placed), head
    if isinstance(sound[0].cells, dict):
        records = [row.cells for row in sound if isinstance(row.cells, dict)]
        return _by_key(file, records, roles, keep, options.like), head

    sound = [row for row in sound if isinstance(row.cells, list)]
    sample = [[_glimpse(cell) for cell in row.cells] for row in sound]
    like = earlier if earlier and earlier.width == _width(None, sample) else None
    bare_values = table.form.startswith(("JSON", "pickle", "in memory")) and len(sample[0]) == 1
    told = [*roles, *(replace(keeping_role(given), optional=True) for given in keep.values())]
    header = None if bare_values else find_header(file, sample, told, options.header, follows_header=bool(like))
    if header is None and like:
        warning = f"{file} has no header, and is read like the shard before it: {like.description.partition(';')[0]}."
        return replace(like, description=like.description.partition(";")[0] + "; no header", warnings=[warning]), head

    names = None
    if header:
        line = f"{table.unit} {sound[header.at].line}"
        head = head[head.index(sound[header.at]) + 1 :]
        names, sample = sample[header.at], sample[header.at + 1 :]
    width = _width(names, sample)
    cell_map = _chosen(file, names and names[:width], sample, width, roles, keep, options.like)
    cell_map.header, cell_map.may_be_short = names, table.unit == "row"
    cell_map.description += f"; header on {line}" if header else "; no header"
    if header and header.is_guess:
        above = f", and the {header.at} row(s) above it as a title" if header.at else ""
        cell_map.warnings.append(f"{file}: took {line} as the header{above}. If it is data, pass --data.header false.")
    needs_one = sum(not role.optional for role in roles) == 1
    if not header and needs_one and width > 1 and table.form.startswith("comma") and roles[0].given is None:
        cell_map.warnings.append(f"{file} is cut at its commas. If each whole line is one text, name the file .txt.")
    return cell_map, head
