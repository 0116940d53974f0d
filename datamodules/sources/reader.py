"""Reads shards of any format into records of text, and reports what it has understood."""

import os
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
from datamodules.sources.answers import AnswerCells, with_answer_texts
from datamodules.sources.cell_map import CellFinder, CellMap
from datamodules.sources.cells import BadRowError, cell_text, is_empty, running_text
from datamodules.sources.class_folders import class_files, class_of
from datamodules.sources.first_rows import split_off_head
from datamodules.sources.formats import open_table
from datamodules.sources.groups import Splitting, passage_field
from datamodules.sources.lists import as_list
from datamodules.sources.non_examples import is_row_of_totals, is_unlabelled
from datamodules.sources.offsets import Offsets
from datamodules.sources.record import ReadReport, Record
from datamodules.sources.roles import Role, with_fields
from datamodules.sources.spans import require_no_other_spans, with_spans_whole
from datamodules.sources.table import ReadOptions, Row, Shard, Table
from datamodules.sources.text import CutOffError, TextFile
from datamodules.sources.times import parse_time

_SHOWN_BAD_ROWS = 3


def _join_words(cells: list[Any]) -> tuple[str, list[tuple[int, int]]]:
    """Join words with spaces. Return the text, and where each word begins and ends in it."""
    words = [cell_text(cell) for cell in cells]
    if " " in words and all(len(word) == 1 for word in words):  # These are a text's characters, spaces and all.
        return "".join(words), [(start, start + 1) for start in range(len(words))]
    spans = []
    start = 0
    for word in words:
        end = start + len(word)
        spans.append((start, end))
        start = end + 1
    return " ".join(words), spans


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
            self._note_class_folders(files, shards)
            return
        for shard in shards:
            try:
                yield from self._shard_records(shard)
            except CutOffError as error:
                if not self.options.skip_bad_rows:
                    raise
                self.account.warnings.append(f"{error} The rest of it is left out.")
                self.account.skipped += 1

    def filled(self, place: str, cells: dict[str, Any]) -> str:
        """Return the input of a row, given its cells by role. If there is a template, this fills it."""
        if self._template is None:
            return running_text(cells["input"])
        fields = self._template.fields
        field_roles = self.roles[: len(fields)]
        if any(role.name not in cells for role in field_roles):
            raise DataError(f"{place} has one text, and --data.input_template needs {', '.join(fields)}.")
        texts = {}
        for name, role in zip(fields, field_roles, strict=False):
            texts[name] = running_text(cells[role.name], allow_words=True)
        filled_text = self._template.fill(texts)
        if filled_text:
            for name, text in texts.items():
                if not text.strip():
                    self.account.empty_fields[name] = self.account.empty_fields.get(name, 0) + 1
        return filled_text

    def bad_row(self, place: str, fault: object) -> None:
        """Raise for a bad row, or count it if the user asked to skip those."""
        problem = f"{place}: {fault}"
        if not self.options.skip_bad_rows:
            error = RowError(f"{problem}. Mend the row, or pass --data.skip_bad_rows true.")
            error.fault = problem
            raise error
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
        has_noted_encoding = False
        for shard in files:
            assert shard.path is not None
            file = TextFile(shard.path, shard.name, encoding=self.options.encoding, expected=self.options.like.encoding)
            if file.guessed and not has_noted_encoding:
                self.note_encoding(file)
                has_noted_encoding = True
            text = "".join(file.chunks()).replace("\r\n", "\n").strip()
            try:
                record = self._record(shard.name, {"input": text, "target": [class_of(shard)]})
            except BadRowError as fault:
                self.bad_row(shard.name, fault)
                continue
            if record is not None:
                yield record

    def _note_class_folders(self, files: list[Shard], shards: Sequence[Shard]) -> None:
        folder = os.path.dirname(os.path.dirname(files[0].name)) or "."
        self.account.files.append(f"{folder} (a folder for each class): {len(files):,} files of one text each")
        unread = {shard.name for shard in shards} - {file.name for file in files}
        if unread:
            self.account.warnings.append(
                f"Left out {len(unread):,} file(s) in no class's folder, such as {min(unread)}."
            )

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
            yield from self._without_totals(records)

    def _read_again(self, shard: Shard) -> Iterator[Record]:
        """Yield a table's good rows, and report nothing."""
        reader = Reader(self.roles, replace(self.options, skip_bad_rows=True), self.blank_inputs)
        with suppress(CutOffError):
            yield from reader._table_records(shard)

    def _without_totals(self, records: Iterator[Record]) -> Iterator[Record]:
        before = last = None
        try:
            for record in records:
                if last is not None:
                    yield last
                before = last
                last = record
        except CutOffError:
            yield from [last] if last else []
            raise
        if last is not None and before is not None and is_row_of_totals(last, before):
            self.bad_row(last.place, f"the last row, {last.input!r}, sums up the others and is no example")
        elif last is not None:
            yield last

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

    def _passage_role(self) -> str | None:
        """Return the name of the role that holds a passage, if the template has one."""
        fields = list(self._template.fields) if self._template else []
        passage = passage_field(fields)
        return None if passage is None else self.roles[fields.index(passage)].name

    def _row_records(self, rows: Iterable[Row], cell_map: CellMap, place_prefix: str) -> Iterator[Record]:
        passage_role = self._passage_role()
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
                record = self._record(place, cells)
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

    def _record(self, place: str, cells: dict[str, Any]) -> Record | None:
        """Make the record of a row, given its cells by role. Return None for a blank row that is skipped."""
        input_cell = cells["input"]
        if isinstance(input_cell, list) and self._are_token_ids(input_cell):
            return Record(place, [cell_text(token_id) for token_id in input_cell])

        words = as_list(input_cell) if self._target_kind == "tags" else None
        if words is None:
            text = self.filled(place, cells)
            word_spans = None
        else:
            text, word_spans = _join_words(words)
        pair = cell_text(cells["pair"]) if "pair" in cells else None

        if not text.strip():
            if self.blank_inputs == "bad":
                raise BadRowError("the input is empty")
            self.account.blank += 1
            if self.blank_inputs == "skip":
                return None
        if pair is not None and not pair.strip() and self.blank_inputs == "bad":
            raise BadRowError("the pair is empty")

        if self._target_kind == "answers":
            return Record(place, text, pair, cell=AnswerCells(cells.get("target"), cells.get("start")))
        if self._target_kind != "text":
            return Record(place, text, pair, cell=cells.get("target"), words=word_spans)
        if "target" not in cells:
            return Record(place, text, pair)
        return Record(place, text, pair, self._targets(cells["target"]), cell=cells["target"])

    def _are_token_ids(self, cell: list[Any]) -> bool:
        """Return whether a list is to be taken for token ids. Only a corpus, whose blank rows are skipped, has them."""
        if self.blank_inputs != "skip" or self._template is not None:
            return False
        return not any(isinstance(item, str) and " " in item for item in cell)

    def _targets(self, cell: Any) -> tuple[str, ...]:
        """Return the texts of a target's cell, which holds one or a list of them."""
        if not isinstance(cell, list):
            texts = [cell_text(cell)]
        elif not cell and self.roles[-1].unanswerable and self._template:
            return ("",)
        else:
            texts = [cell_text(item) for item in cell]
        targets = [text for text in texts if text.strip()]
        if not targets and self.blank_inputs == "bad":
            advice = " (to leave out such rows, give --data.unlabelled '[null]')" if self.roles[-1].classes else ""
            raise BadRowError(f"the target is empty{advice}")
        return tuple(targets)
