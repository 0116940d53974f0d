"""Reads shards of any format into records of text, and reports what it has understood."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from datamodules.encoding.template import Template
from datamodules.errors import DataError, RowError
from datamodules.sources.agreement import agreed_rows
from datamodules.sources.answers import with_answer_texts
from datamodules.sources.cell_finder import CellFinder
from datamodules.sources.cell_map import CellMap
from datamodules.sources.cells import BadRowError, cell_text, is_empty
from datamodules.sources.class_folders import class_files, class_of, report_class_folders
from datamodules.sources.first_rows import split_off_head
from datamodules.sources.formats import open_table
from datamodules.sources.groups import Splitting
from datamodules.sources.non_examples import is_unlabelled, without_totals
from datamodules.sources.offsets import Offsets
from datamodules.sources.record import ReadReport, Record
from datamodules.sources.record_maker import RecordMaker
from datamodules.sources.roles import Role, with_fields
from datamodules.sources.spans import require_no_other_spans, with_spans_whole
from datamodules.sources.table import ReadOptions, Row, Shard, Table
from datamodules.sources.text import CutOffError, TextFile
from datamodules.sources.times import parse_time

_SHOWN_BAD_ROWS = 3


class Reader:
    """Reads shards for one task.

    Args:
        roles: The columns that the task needs, the input first.
        options: The user's options for reading.
        blank_inputs: What a row without input is: a "bad" row, one to "skip", or one to "keep".

    Attributes:
        keep: The columns to copy into predictions, by their names there.
        keeps_all: Whether to copy every column.
        passed_rows: If this is set, it gets the kept cells of each row of a plain table, be it an example or not.
        splitting: What says which rows belong together, and which are the latest.
        account: What reading has found so far.
    """

    def __init__(self, roles: Sequence[Role], options: ReadOptions, blank_inputs: str = "bad") -> None:
        self.roles = list(roles)
        self.options = options
        self.blank_inputs = blank_inputs
        self.keep: dict[str, str | int] = {}
        self.keeps_all = False
        self.passed_rows: deque[dict[str, Any]] | None = None
        self.splitting = Splitting()
        self.account = ReadReport()
        self._last_map_with_header: CellMap | None = None
        self._target_kind = self.roles[-1].holds
        self._template: Template | None = None
        if options.template:
            self._use_template(options.template)

    def records(self, shards: Sequence[Shard]) -> Iterator[Record]:
        """Yield the records of the shards, in order."""
        files = class_files(shards, self.options, self.roles)
        if files:
            self.check_splitting_columns(files[0].name, found=())
            yield from self._class_folder_records(files)
            report_class_folders(files, shards, self.account)
            return
        for shard in shards:
            try:
                yield from self._shard_records(shard)
            except CutOffError as error:
                if not self.options.skip_bad_rows:
                    raise
                self.account.warnings.append(f"{error} The rest of it is left out.")
                self.account.skipped += 1

    def record_maker(self) -> RecordMaker:
        """Return what makes a record of a row's cells, for the present roles and template."""
        return RecordMaker(self.roles, self._template, self.blank_inputs, self.account)

    def bad_row(self, place: str, fault: object) -> None:
        """Raise for a bad row, or count it if the user asked to skip those."""
        problem = f"{place}: {fault}"
        if not self.options.skip_bad_rows:
            raise RowError.at(problem, advice=fault.advice if isinstance(fault, BadRowError) else "")
        self.account.skipped += 1
        if len(self.account.first_skipped) < _SHOWN_BAD_ROWS:
            self.account.first_skipped.append(problem)

    def require_kept(self, record: Record) -> Record:
        """Return the record. Raise if columns are to be kept and its source has none."""
        if self.keep and record.kept is None:
            raise DataError(f"{record.place} is no row of a table with columns. Leave out --data.keep_columns.")
        return record

    def check_splitting_columns(self, file_name: str, found: Collection[str]) -> None:
        """Raise if a file lacks the column of groups or of times. A file to score only gets a warning."""
        for role in self.splitting.roles:
            if role.name in found:
                continue
            if not role.optional:
                raise DataError(f"{file_name} is no table with columns. Leave out {role.option}.")
            self.account.warnings.append(
                f"{file_name} has no column {role.given!r}, so its rows are scored as if none shared a group."
            )

    def note_encoding(self, file: TextFile) -> None:
        """Add a warning if the file's encoding is a guess."""
        if file.guessed:
            self.account.warnings.append(
                f"{file.name} is not UTF-8; guessed the encoding {file.encoding}. "
                "If that is wrong, give --data.encoding."
            )

    def _use_template(self, template: str) -> None:
        self._template = Template(template)
        self.roles = with_fields(self.roles, self._template.fields)

    def _class_folder_records(self, files: list[Shard]) -> Iterator[Record]:
        maker = self.record_maker()
        has_noted_encoding = False
        for shard in files:
            assert shard.path is not None
            file = TextFile(shard.path, shard.name, encoding=self.options.encoding, expected=self.options.like.encoding)
            if file.guessed and not has_noted_encoding:
                self.note_encoding(file)
                has_noted_encoding = True
            text = "".join(file.chunks()).replace("\r\n", "\n").strip()
            try:
                record = maker.record(shard.name, {"input": text, "target": [class_of(shard)]})
            except BadRowError as fault:
                self.bad_row(shard.name, fault)
                continue
            if record is not None:
                yield record

    def _shard_records(self, shard: Shard) -> Iterator[Record]:
        """Yield a table's records, after the steps that have to see more than one row."""
        records = self._table_records(shard)
        if self.blank_inputs == "keep" or not self.roles[-1].classes:
            yield from records
        elif self._target_kind == "tags":
            offsets = Offsets(partial(self._read_again, shard), self.options.offsets, hint=self.options.like.offsets)
            yield from offsets.convert(records)
            if offsets.counting is not None:
                self.account.files[-1] += f"; offsets count {offsets.counting}"
        else:
            yield from without_totals(records, self.bad_row)

    def _read_again(self, shard: Shard) -> Iterator[Record]:
        """Yield a table's good rows, and report nothing."""
        reader = Reader(self.roles, replace(self.options, skip_bad_rows=True), self.blank_inputs)
        with suppress(CutOffError):
            yield from reader._table_records(shard)

    def _table_records(self, shard: Shard) -> Iterator[Record]:
        table = open_table(shard, self.options, self.roles, self.account, is_predicting=self.blank_inputs == "keep")
        rows = map(with_spans_whole, table.rows) if self._target_kind == "tags" else table.rows
        if self._target_kind == "answers":
            rows = map(with_answer_texts, rows)
        head, rest = split_off_head(rows)
        filled_rows = [row for row in head if not is_empty(row)]
        keeps_empty_rows = self.blank_inputs == "keep"
        if not head or (not filled_rows and not keeps_empty_rows):
            self.account.warnings.append(f"{shard.name} is empty.")
            return
        if filled_rows and all(row.fault for row in filled_rows):
            first = filled_rows[0]
            raise DataError(f"{shard.name}, {table.unit} {first.line}: {first.fault}. No row of the file can be read.")

        input_role = self.roles[0]
        if table.template and input_role.given is None and input_role.learned is None:
            self.account.template = table.template
            self._use_template(table.template)
        cell_map, body = self._find_cells(shard.name, table, head)
        if cell_map.template:
            self.account.template = cell_map.template
            self._use_template(cell_map.template)
            cell_map, body = self._find_cells(shard.name, table, head)
        self.check_splitting_columns(shard.name, found=cell_map.keys)
        self._remember_columns(cell_map, table)

        data_rows: Iterable[Row] = chain(body, rest)
        # Two labels contradict each other, while two texts may both be right.
        if table.has_tasks and self.roles[-1].classes and not keeps_empty_rows:
            holds_tags = self._target_kind == "tags"
            data_rows = agreed_rows(data_rows, cell_map, self.account, unit=table.unit, holds_tags=holds_tags)
        yield from self._row_records(data_rows, cell_map, place_prefix=f"{shard.name}, {table.unit}")
        self._note_table(shard.name, table, cell_map)

    def _find_cells(self, file_name: str, table: Table, head: list[Row]) -> tuple[CellMap, list[Row]]:
        roles = []
        for role in self.roles:
            given = table.layout_columns.get(role.name) if role.given is None else role.given
            roles.append(replace(role, given=given))
        finder = CellFinder(
            file_name=file_name,
            table=table,
            roles=roles,
            options=self.options,
            keep=self.keep,
            keeps_all=self.keeps_all and not (table.has_layout and self.passed_rows is not None),
            is_predicting=self.blank_inputs == "keep",
            splitting_roles=self.splitting.roles,
            earlier=self._last_map_with_header,
        )
        return finder.find(head)

    def _remember_columns(self, cell_map: CellMap, table: Table) -> None:
        """Report a file's columns. Later shards and splits follow the names of the first file that has any."""
        account = self.account
        account.warnings += cell_map.warnings
        if not account.column_count:
            account.column_count = cell_map.width
            account.has_pairs = "pair" in cell_map.keys
            self.options = replace(self.options, has_pairs=account.has_pairs)
        if cell_map.header:
            self._last_map_with_header = cell_map
        names = cell_map.column_names
        if names and not account.columns:
            account.columns = names
            account.likely_groups = cell_map.likely_groups
            account.class_names = table.class_names.get(names.get("target", ""), [])
            self.roles = [replace(role, learned=names.get(role.name, role.learned)) for role in self.roles]
        if not account.class_names:
            account.class_names = list(cell_map.flag_keys)

    def _note_table(self, file_name: str, table: Table, cell_map: CellMap) -> None:
        format_name = table.format_name
        if table.text_file:
            format_name += f", {table.text_file.encoding}"
            self.note_encoding(table.text_file)
        choice = cell_map.description
        if self._template:
            choice = f"input is {self._template.text!r}, {choice}"
        # With a template and no target, no column follows that comma.
        choice = choice.replace(", ;", ";").removesuffix(", ")
        self.account.files.append(f"{file_name} ({format_name}): {choice}")

    def _row_records(self, rows: Iterable[Row], cell_map: CellMap, place_prefix: str) -> Iterator[Record]:
        maker = self.record_maker()
        passage_role = maker.passage_role()
        marks = self.options.unlabelled if self.blank_inputs == "bad" else ()
        for row in rows:
            if is_empty(row):
                # An empty line between rows of several cells is no row. An empty record is one.
                counts_as_row = cell_map.width == 1 or isinstance(row.cells, dict)
                if not counts_as_row or self.blank_inputs == "bad":
                    continue
            place = f"{place_prefix} {row.line}"
            kept = cell_map.kept_cells(row)
            if kept and self.passed_rows is not None:
                self.passed_rows.append(kept)
            try:
                cells = cell_map.cells(row)
                if marks and is_unlabelled(cells.get("target"), marks):
                    self.account.leave_out("that --data.unlabelled marks as having no label")
                    continue
                if self._target_kind == "tags" and cells.get("target", "") is None and self.blank_inputs != "keep":
                    require_no_other_spans(row, self.roles[-1])
                record = maker.record(place, cells)
                group = self.splitting.group_of(row, cells, passage_role)
                time = parse_time(cell_text(cells["time"])) if "time" in cells else None
            except BadRowError as fault:
                if self.blank_inputs == "keep" and self.options.skip_bad_rows:
                    # Predictions must stay in line with the rows.
                    yield Record(place, "", kept=kept)
                self.bad_row(place, fault)
                continue
            if record is None:
                continue
            if kept is not None:
                record = record._replace(kept=kept)
            if group is not None or time is not None:
                record = record._replace(group=group, time=time)
            yield record
