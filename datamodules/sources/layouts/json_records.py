"""Reads JSON: an array, lines, or one object that is a record, a wrapper around records, or a table of pandas."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from datamodules.errors import DataError
from datamodules.sources.cells import BadRowError
from datamodules.sources.json_values import array_values, as_row, consecutive_values, is_json_lines, line_values
from datamodules.sources.layouts.base import Layout
from datamodules.sources.roles import Role, listed
from datamodules.sources.table import Row

# Prose may open with a bracket too, so a key or a string has to follow it.
_LOOKS_LIKE_JSON = re.compile(r'\s*(\{\s*"[^"\n]*"\s*:|\[\s*(\{\s*"|\[\s*"|"[^\n]*"\s*(,\s*"|\]\s*$)))')
# The start of an object that has at most some plain values before an array of records named "data".
_WRAPPER = re.compile(r'\s*\{(?:\s*"\w+"\s*:\s*(?:"[^"\\]*"|[\w.]+)\s*,)*\s*"[Dd]ata"\s*:\s*(?=\[\s*\{)')
_KEY_OF_SQUAD_OR_TRIVIAQA = re.compile(r'"(qas|QuestionId)"\s*:')


def _columns_to_records(columns: dict[str, list[Any]]) -> list[Any]:
    rows = zip(*columns.values(), strict=True)
    return [dict(zip(columns, cells, strict=True)) for cells in rows]


def _is_one_record(document: dict[str, Any], input_role: Role) -> bool:
    token_ids = document.get("input_ids")
    if isinstance(token_ids, list) and not any(isinstance(item, list) for item in token_ids):
        return True
    return any(isinstance(value, str) and input_role.answers_to(key) for key, value in document.items())


def _is_list_of_objects(value: Any) -> bool:
    return isinstance(value, list) and len(value) > 0 and isinstance(value[0], dict)


def _are_lists_of_one_length(values: list[Any]) -> bool:
    return all(isinstance(value, list) and len(value) == len(values[0]) for value in values)


def _records_in_objects(document: dict[str, dict[str, Any]], input_role: Role) -> list[Any] | None:
    """Return the records of an object of objects, as pandas writes with `orient="index"` or `orient="columns"`."""
    members = list(document.values())
    input_is_inside = any(input_role.answers_to_any(member) for member in members)
    if input_is_inside and not input_role.answers_to_any(document):
        return members
    if all(key.isdigit() for key in document):
        return members

    row_keys = members[0].keys()
    if any(member.keys() != row_keys for member in members):
        return None
    columns = {}
    for name, cells in document.items():
        columns[name] = [cells[key] for key in row_keys]
    return _columns_to_records(columns)


def _records_in_document(document: dict[str, Any], input_role: Role) -> list[Any] | None:
    """Return the records of a file that is one object, or None if they cannot be made out."""
    if not document:
        return []
    if _is_one_record(document, input_role):
        return [document]
    # pandas writes this with orient="split".
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        return [document["columns"], *document["data"]]

    members = list(document.values())
    record_lists = [member for member in members if _is_list_of_objects(member)]
    if len(record_lists) == 1:
        return record_lists[0]
    if not record_lists and _are_lists_of_one_length(members):
        return _columns_to_records(document)
    if all(isinstance(member, dict) for member in members):
        return _records_in_objects(document, input_role)
    return None


class JsonRecords(Layout):
    """Reads any JSON. A subclass for a particular layout recognises it by `head`, and overrides `records`."""

    def recognised(self) -> str | None:
        if self.suffix in (".json", ".jsonl", ".ndjson") or _LOOKS_LIKE_JSON.match(self.head):
            return "JSON Lines" if is_json_lines(self.head, self.suffix) else "JSON"
        return None

    def records(self, value: Any, is_whole_file: bool) -> list[Any]:
        """Turn one JSON value into any number of records. Raise `BadRowError` if it cannot be used."""
        if not is_whole_file or not isinstance(value, dict):
            return [value]
        input_role = self.roles[0]
        records = _records_in_document(value, input_role)
        if records is None:
            raise DataError(
                f"{self.file.name} is one JSON object with the keys {listed(list(value))}, and its records cannot be "
                f"made out. Save them as an array of objects or, if it is one record, give {input_role.option}."
            )
        return records

    def rows(self) -> Iterator[Row]:
        """Yield a row for each record. Nested fields get dotted names."""
        values, is_whole_file = self._values()
        for value in values:
            if value.fault:
                yield value
                continue
            try:
                records = self.records(value.cells, is_whole_file)
            except BadRowError as fault:
                yield Row(value.line, [], str(fault))
                continue
            for record in records:
                yield as_row(value.line, record)

    def _values(self) -> tuple[Iterator[Row], bool]:
        """Return the file's values, and whether the file is a single value that was read whole."""
        if is_json_lines(self.head, self.suffix):
            return line_values(self.file), False
        if self.head.lstrip().startswith("["):
            return array_values(self.file), False
        # SQuAD's and TriviaQA's files are too large to be read as one value, so only their array is streamed.
        wrapper = _WRAPPER.match(self.head)
        if wrapper and _KEY_OF_SQUAD_OR_TRIVIAQA.search(self.head):
            return array_values(self.file, start=wrapper.end()), False
        values = consecutive_values(self.file)
        first_two = list(islice(values, 2))
        return chain(first_two, values), len(first_two) == 1
