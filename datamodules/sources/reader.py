"""The one reader: shards in, records of text out, with an account of what was understood."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, NamedTuple

from datamodules.errors import DataError
from datamodules.sources.columns import Columns, Role, find_header, is_usual_header, normal_name
from datamodules.sources.formats import open_table
from datamodules.sources.table import MAX_CELL, ReadOptions, Row, Shard, Table
from datamodules.sources.text import CutOffError, TextFile

_SAMPLE_ROWS = 200
_SURROGATE = re.compile("[\ud800-\udfff]")


class Record(NamedTuple):
    """One row's text. `input` is a list where the row holds token ids."""

    place: str
    input: str | list[str]
    pair: str | None = None
    targets: tuple[str, ...] = ()


class BadRowError(Exception):
    """A row cannot be used. The reader adds the place, and stops or skips."""


@dataclass
class Account:
    """What reading found, for `inspect` and for the warnings of `fit`.

    Attributes:
        files: For each file, its format and the columns chosen, in words.
        warnings: Guesses that the user should check.
        columns: The name of each role's column in the first file that has names.
        class_names: The order of classes, where the data declares one.
        skipped: Bad rows that were left out.
        first_skipped: The first few of them, each with its fault.
        blank: Rows with no input, where those are allowed.
    """

    files: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    columns: dict[str, str] = field(default_factory=dict)
    class_names: list[str] = field(default_factory=list)
    skipped: int = 0
    first_skipped: list[str] = field(default_factory=list)
    blank: int = 0


def _text(value: Any) -> str:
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


def _glimpse(value: Any) -> str:
    """A cell as text, for judging columns by."""
    if isinstance(value, list | dict):
        return " ".join(each for each in value if isinstance(each, str)) or "..." * bool(value)
    return "" if value is None else str(value)[:1000]


def _is_empty(row: Row) -> bool:
    cells = row.cells.values() if isinstance(row.cells, dict) else row.cells
    return not row.fault and not any(cell is not None and (not isinstance(cell, str) or cell.strip()) for cell in cells)


class Reader:
    """Reads shards for one task.

    Args:
        roles: The columns that the task needs, the input first.
        options: What the user has settled.
        blank_inputs: Whether a row without input is "bad", is passed over ("skip") or is kept.
    """

    def __init__(self, roles: Sequence[Role], options: ReadOptions, blank_inputs: str = "bad") -> None:
        self.roles = list(roles)
        self.options = options
        self.blank_inputs = blank_inputs
        self.account = Account()

    def records(self, shards: Sequence[Shard]) -> Iterator[Record]:
        """The records of all shards, in order."""
        for shard in shards:
            try:
                yield from self._shard_records(shard)
            except CutOffError as error:
                if not self.options.skip_bad_rows:
                    raise
                self.account.warnings.append(f"{error} The rest of it is left out.")
                self.account.skipped += 1

    def bad_row(self, place: str, fault: object) -> None:
        """Stop at a bad row, or count it."""
        if not self.options.skip_bad_rows:
            raise DataError(f"{place}: {fault}. Mend the row, or pass --data.skip_bad_rows true.")
        self.account.skipped += 1
        if len(self.account.first_skipped) < 3:
            self.account.first_skipped.append(f"{place}: {fault}")

    def note_encoding(self, file: TextFile) -> None:
        """Announce a guess. It is known only once the file has been read to its end."""
        if file.guessed:
            self.account.warnings.append(
                f"{file.name} is not UTF-8; guessed the encoding {file.encoding}. "
                "If that is wrong, give --data.encoding."
            )

    def _shard_records(self, shard: Shard) -> Iterator[Record]:
        table, file = open_table(shard, self.options, self.roles)
        head, rest = _peek(table.rows)
        if all(map(_is_empty, head)) and not (head and self.blank_inputs == "keep"):
            self.account.warnings.append(f"{shard.name} is empty.")
            return
        if all(row.fault or _is_empty(row) for row in head) and any(row.fault for row in head):
            broken = next(row for row in head if row.fault)
            raise DataError(
                f"{shard.name}, {table.unit} {broken.line}: {broken.fault}. No row of the file can be read."
            )
        layout, body = self._layout(shard.name, table, head)
        for row in chain(body, rest):
            if _is_empty(row) and not (layout.width == 1 and self.blank_inputs != "bad"):
                continue
            place = f"{shard.name}, {table.unit} {row.line}"
            try:
                record = self._record(place, layout.cells(row))
            except BadRowError as fault:
                if self.blank_inputs == "keep" and self.options.skip_bad_rows:
                    yield Record(place, "")  # Predictions must stay in line with the rows.
                self.bad_row(place, fault)
                continue
            if record is not None:
                yield record
        encoding = f", {file.encoding}" if file else ""
        self.account.files.append(f"{shard.name} ({table.form}{encoding}): {layout.description}")
        if file:
            self.note_encoding(file)

    def _layout(self, name: str, table: Table, head: list[Row]) -> tuple["_Layout", list[Row]]:
        """Work out where the cells are. Also returns the rows of `head` that are data."""
        sound = [row for row in head if not row.fault and not _is_empty(row)]
        if table.plain or not sound:
            return _Layout({"input": 0}, 1, "each line is an input"), head
        keyed = isinstance(sound[0].cells, dict)
        names, note = None, ""
        if keyed:
            names = list(
                {
                    normal_name(key): key for row in reversed(sound) if isinstance(row.cells, dict) for key in row.cells
                }.values()
            )
            order = list(sound[0].cells)
            names.sort(key=lambda key: order.index(key) if key in order else len(order))
            sample = [[_glimpse(row.cells.get(key)) for key in names] for row in sound if isinstance(row.cells, dict)]
        else:
            sound = [row for row in sound if isinstance(row.cells, list)]
            sample = [[_glimpse(cell) for cell in row.cells] for row in sound]
            bare_values = table.form.startswith(("JSON", "pickle")) and len(sample[0]) == 1
            at = None if bare_values else find_header(name, sample, self.roles, self.options.header)
            note = "; no header" if at is None else f"; header on {table.unit} {sound[at].line}"
            if at is not None:
                if at or (not is_usual_header(sample[at], self.roles) and not self.options.header):
                    above = f", and the {at} row(s) above it as a title" if at else ""
                    self.account.warnings.append(
                        f"{name}: took {table.unit} {sound[at].line} as the header{above}. "
                        "If it is data, pass --data.header false."
                    )
                head = head[head.index(sound[at]) + 1 :]
                names, sample = sample[at], sample[at + 1 :]
        widths = [len(cells) for cells in sample]
        width = len(names) if names else max(widths, key=widths.count)
        columns = Columns(name, names, [[cells[at] for cells in sample if at < len(cells)] for at in range(width)])
        columns.choose(self.roles)
        self._learn(columns, table)
        chosen = ", ".join(
            f"{role.name} is {columns.label(columns.chosen[role.name])}"
            for role in self.roles
            if role.name in columns.chosen
        )
        if keyed and names:
            return _Layout({role: names[at] for role, at in columns.chosen.items()}, width, chosen), head
        # A column with no name and no cells is only a trailing delimiter, and has to stay empty.
        while (
            width > 1
            and not any(map(str.strip, columns.values[width - 1][:1] if names else columns.values[width - 1]))
            and not (names and names[width - 1].strip())
        ):
            width -= 1
        return _Layout(dict(columns.chosen), width, chosen + note, names, may_be_short=table.unit == "row"), head

    def _learn(self, columns: Columns, table: Table) -> None:
        """Later shards and splits may hold the same columns in another order."""
        if columns.names and not self.account.columns:
            self.account.columns = {role: columns.names[at] for role, at in columns.chosen.items()}
            self.roles = [
                replace(role, learned=self.account.columns.get(role.name, role.learned)) for role in self.roles
            ]
            self.account.class_names = table.class_names.get(self.account.columns.get("target", ""), [])

    def _record(self, place: str, cells: dict[str, Any]) -> Record | None:
        value = cells["input"]
        if isinstance(value, list) and self.blank_inputs == "skip":
            return Record(place, [_text(each) for each in value])
        text = _text(value)
        pair = _text(cells["pair"]) if "pair" in cells else None
        if not text.strip() or (pair is not None and not pair.strip() and self.blank_inputs == "bad"):
            if self.blank_inputs == "bad":
                raise BadRowError(f"the {'pair' if text.strip() else 'input'} is empty")
            self.account.blank += 1
            if self.blank_inputs == "skip":
                return None
        if "target" not in cells:
            return Record(place, text, pair)
        listed = cells["target"] if isinstance(cells["target"], list) else [cells["target"]]
        targets = tuple(target for target in map(_text, listed) if target.strip())
        if not targets and self.blank_inputs == "bad":
            raise BadRowError("the target is empty")
        return Record(place, text, pair, targets)


@dataclass
class _Layout:
    """Where each role's cell is in a row: under a key, or at a position."""

    places: dict[str, Any]
    width: int
    description: str
    header: list[str] | None = None
    may_be_short: bool = False

    def cells(self, row: Row) -> dict[str, Any]:
        if row.fault:
            raise BadRowError(row.fault)
        cells = row.cells
        if isinstance(cells, dict) != isinstance(self.places["input"], str):
            raise BadRowError("this row is not of the same kind as the first")
        if isinstance(cells, dict):
            if any(key not in cells for key in self.places.values()):
                by_name = {normal_name(key): value for key, value in cells.items()}
                return {role: by_name.get(normal_name(key)) for role, key in self.places.items()}
            return {role: cells[key] for role, key in self.places.items()}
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
        return {role: cells[at] for role, at in self.places.items()}


def _peek(rows: Iterator[Row]) -> tuple[list[Row], Iterator[Row]]:
    """The first rows, and the others. A break among the first is raised after them."""
    head: list[Row] = []
    filled = size = 0

    def broken(error: CutOffError) -> Iterator[Row]:
        yield from ()
        raise error

    try:
        for row in rows:
            if not _is_empty(row):
                filled += 1
                size += len(str(row.cells))
            elif len(head) >= 2**20:
                continue
            head.append(row)
            if filled >= _SAMPLE_ROWS or size > MAX_CELL:
                break
    except CutOffError as error:
        if filled < 2:
            raise
        return head, broken(error)
    return head, rows
