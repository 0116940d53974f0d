"""The one reader: shards in, records of text out, with a report of what was understood."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, chain
from typing import Any, NamedTuple

from datamodules.encoding.template import Template
from datamodules.errors import DataError, RowError
from datamodules.sources.cells import BadRowError, CellMap, cell_text, find_cells, is_empty, running_text
from datamodules.sources.class_folders import class_files, class_of
from datamodules.sources.formats import open_table
from datamodules.sources.lists import as_list
from datamodules.sources.roles import Role, with_fields
from datamodules.sources.spans import with_spans_whole
from datamodules.sources.table import MAX_CELL, ReadOptions, Row, Shard, Table
from datamodules.sources.text import CutOffError, TextFile

_SAMPLE_ROWS = 200


class Record(NamedTuple):
    """One row's text.

    Attributes:
        input: A list where the row holds token ids.
        cell: A target that is no plain text, as it was read, for its kind of label to parse.
        words: Where each word of the input begins and ends, if the row says so.
        kept: The cells that go with its prediction.
    """

    place: str
    input: str | list[str]
    pair: str | None = None
    targets: tuple[str, ...] = ()
    cell: Any = None
    words: Sequence[tuple[int, int]] | None = None
    kept: dict[str, Any] | None = None


@dataclass
class ReadReport:
    """What reading found, for `inspect` and for the warnings of `fit`.

    Attributes:
        files: For each file, its format and the columns chosen, in words.
        warnings: Guesses that the user should check.
        columns: The name of each role's column in the first file that has names.
        column_count: How many columns the first file has.
        class_names: The order of classes, where the data declares one.
        skipped: Bad rows that were left out.
        first_skipped: The first few of them, each with its fault.
        blank: Rows with no input, where those are allowed.
        template: The one that a layout has brought.
        empty_fields: For each field of a template, the rows that have nothing in it.
    """

    files: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    columns: dict[str, str] = field(default_factory=dict)
    column_count: int | None = None
    class_names: list[str] = field(default_factory=list)
    skipped: int = 0
    first_skipped: list[str] = field(default_factory=list)
    blank: int = 0
    template: str | None = None
    empty_fields: dict[str, int] = field(default_factory=dict)


def _joined(cells: list[Any]) -> tuple[str, list[tuple[int, int]]]:
    words = list(map(cell_text, cells))
    ends = accumulate(len(word) + 1 for word in words)
    return " ".join(words), [(end - 1 - len(word), end - 1) for word, end in zip(words, ends, strict=True)]


class Reader:
    """Reads shards for one task.

    Args:
        roles: The columns that the task needs, the input first.
        options: What the user has settled.
        blank_inputs: Whether a row without input is "bad", is passed over ("skip") or is kept.

    Attributes:
        keep: The columns to copy into predictions, by their names there.
    """

    def __init__(self, roles: Sequence[Role], options: ReadOptions, blank_inputs: str = "bad") -> None:
        self.roles = list(roles)
        self.options = options
        self.blank_inputs = blank_inputs
        self.keep: dict[str, str | int] = {}
        self.account = ReadReport()
        self._last_with_header: CellMap | None = None
        self._holds = self.roles[-1].holds
        self._template: Template | None = None
        if options.template:
            self._use(options.template)

    def _use(self, template: str) -> None:
        self._template = Template(template)
        self.roles = with_fields(self.roles, self._template.fields)

    def filled(self, place: str, cells: dict[str, Any]) -> str:
        """The input, from the cells of a row by their role."""
        if self._template is None:
            return running_text(cells["input"])
        fields, empty = dict(zip(self._template.fields, self.roles, strict=False)), self.account.empty_fields
        if any(role.name not in cells for role in fields.values()):
            raise DataError(f"{place} has one text, and --data.input_template needs {', '.join(fields)}.")
        texts = {name: running_text(cells[role.name], any_list=True) for name, role in fields.items()}
        if text := self._template.fill(texts):
            empty.update({name: empty.get(name, 0) + 1 for name, each in texts.items() if not each.strip()})
        return text

    def records(self, shards: Sequence[Shard]) -> Iterator[Record]:
        if files := class_files(shards, self.options, self.roles):
            yield from self._file_records(files, shards)
            return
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
            error = RowError(f"{place}: {fault}. Mend the row, or pass --data.skip_bad_rows true.")
            error.fault = f"{place}: {fault}"
            raise error
        self.account.skipped += 1
        if len(self.account.first_skipped) < 3:
            self.account.first_skipped.append(f"{place}: {fault}")

    def require_kept(self, record: Record) -> Record:
        """Refuse to keep columns of a source that has none."""
        if self.keep and record.kept is None:
            raise DataError(f"{record.place} is no row of a table with columns. Leave out --data.keep_columns.")
        return record

    def note_encoding(self, file: TextFile) -> None:
        if file.guessed:
            self.account.warnings.append(
                f"{file.name} is not UTF-8; guessed the encoding {file.encoding}. "
                "If that is wrong, give --data.encoding."
            )

    def _file_records(self, files: list[Shard], shards: Sequence[Shard]) -> Iterator[Record]:
        guessed = False
        for shard in files:
            assert shard.path is not None
            file = TextFile(shard.path, shard.name, self.options.encoding, self.options.like.encoding)
            if file.guessed and not guessed:
                guessed = True
                self.note_encoding(file)
            try:
                cells = {"input": "".join(file.chunks()).replace("\r\n", "\n").strip(), "target": [class_of(shard)]}
                yield from filter(None, [self._record(shard.name, cells)])
            except BadRowError as fault:
                self.bad_row(shard.name, fault)
        folder = os.path.dirname(os.path.dirname(files[0].name)) or "."
        self.account.files.append(f"{folder} (a folder for each class): {len(files):,} files of one text each")
        if others := sorted({each.name for each in shards} - {each.name for each in files}):
            self.account.warnings.append(f"Left out {len(others):,} file(s) in no class's folder, such as {others[0]}.")

    def _shard_records(self, shard: Shard) -> Iterator[Record]:
        table, file = open_table(shard, self.options, self.roles)
        head, rest = _peek(map(with_spans_whole, table.rows) if self._holds == "tags" else table.rows)
        if all(map(is_empty, head)) and not (head and self.blank_inputs == "keep"):
            self.account.warnings.append(f"{shard.name} is empty.")
            return
        if all(row.fault or is_empty(row) for row in head) and any(row.fault for row in head):
            broken = next(row for row in head if row.fault)
            raise DataError(
                f"{shard.name}, {table.unit} {broken.line}: {broken.fault}. No row of the file can be read."
            )
        if table.template and self.roles[0].given is None and self.roles[0].learned is None:
            self.account.template = table.template
            self._use(table.template)
        cell_map, body = self._cell_map(shard.name, table, head)
        for row in chain(body, rest):
            # An empty line between rows of several cells is no row. An empty record is one.
            counts_as_row = cell_map.width == 1 or isinstance(row.cells, dict)
            if is_empty(row) and not (counts_as_row and self.blank_inputs != "bad"):
                continue
            place = f"{shard.name}, {table.unit} {row.line}"
            try:
                record = self._record(place, cell_map.cells(row))
                if record is not None and cell_map.kept:
                    record = record._replace(kept=cell_map.kept_cells(row))
            except BadRowError as fault:
                if self.blank_inputs == "keep" and self.options.skip_bad_rows:
                    yield Record(
                        place, "", kept=cell_map.kept_cells(row)
                    )  # Predictions must stay in line with the rows.
                self.bad_row(place, fault)
                continue
            if record is not None:
                yield record
        encoding = f", {file.encoding}" if file else ""
        built = f"input is {self._template.text!r}, " if self._template else ""
        choice = (built + cell_map.description).replace(", ;", ";").removesuffix(", ")
        self.account.files.append(f"{shard.name} ({table.form}{encoding}): {choice}")
        if file:
            self.note_encoding(file)

    def _cell_map(self, name: str, table: Table, head: list[Row]) -> tuple[CellMap, list[Row]]:
        """Work out where the cells are. Later shards and splits follow the names of the first."""
        roles = [replace(r, given=table.columns.get(r.name)) if r.given is None else r for r in self.roles]
        cell_map, body = find_cells(name, table, head, roles, self.options, self._last_with_header, self.keep)
        self.account.warnings += cell_map.warnings
        self.account.column_count = self.account.column_count or cell_map.width
        if cell_map.header:
            self._last_with_header = cell_map
        if cell_map.names and not self.account.columns:
            self.account.columns = cell_map.names
            self.roles = [replace(role, learned=cell_map.names.get(role.name, role.learned)) for role in self.roles]
            self.account.class_names = table.class_names.get(cell_map.names.get("target", ""), [])
        self.account.class_names = self.account.class_names or list(cell_map.flags)
        return cell_map, body

    def _record(self, place: str, cells: dict[str, Any]) -> Record | None:
        value = cells["input"]
        is_list = isinstance(value, list) and self.blank_inputs == "skip" and self._template is None
        if is_list and not any(isinstance(each, str) and " " in each for each in value):
            return Record(place, [cell_text(each) for each in value])
        words = as_list(value) if self._holds == "tags" else None
        text, spans = (self.filled(place, cells), None) if words is None else _joined(words)
        pair = cell_text(cells["pair"]) if "pair" in cells else None
        if not text.strip() or (pair is not None and not pair.strip() and self.blank_inputs == "bad"):
            if self.blank_inputs == "bad":
                raise BadRowError(f"the {'pair' if text.strip() else 'input'} is empty")
            self.account.blank += 1
            if self.blank_inputs == "skip":
                return None
        if self._holds != "text":
            return Record(place, text, pair, cell=cells.get("target"), words=spans)
        if "target" not in cells:
            return Record(place, text, pair)
        if cells["target"] == [] and self.roles[-1].unanswerable and self._template:
            return Record(place, text, pair, ("",))
        listed = cells["target"] if isinstance(cells["target"], list) else [cells["target"]]
        targets = tuple(target for target in map(cell_text, listed) if target.strip())
        if not targets and self.blank_inputs == "bad":
            raise BadRowError("the target is empty")
        return Record(place, text, pair, targets)


def _peek(rows: Iterator[Row]) -> tuple[list[Row], Iterator[Row]]:
    """The first rows, and the others. A break among the first is raised after them."""
    head: list[Row] = []
    filled = size = 0

    def broken(error: CutOffError) -> Iterator[Row]:
        yield from ()
        raise error

    try:
        for row in rows:
            if not is_empty(row):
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
