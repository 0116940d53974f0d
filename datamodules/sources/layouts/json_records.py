"""JSON: an array, lines, or one object that is a record, a wrapper around records, or a table as pandas writes it."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

from datamodules.errors import DataError
from datamodules.sources.cells import BadRowError
from datamodules.sources.json_values import as_row, is_json_lines, line_values, values
from datamodules.sources.layouts.base import Layout
from datamodules.sources.roles import Role, listed
from datamodules.sources.table import Row

# Prose may open with a bracket too.
_LOOKS_LIKE_JSON = re.compile(r'\s*(\{\s*"[^"\n]*"\s*:|\[\s*(\{\s*"|\[\s*"|"[^\n]*"\s*(,\s*"|\]\s*$)))')
# An object that has at most some plain values before an array of records. The array alone is read, streamed.
_WRAPPER = re.compile(r'\s*\{(?:\s*"\w+"\s*:\s*(?:"[^"\\]*"|[\w.]+)\s*,)*\s*"[Dd]ata"\s*:\s*(?=\[\s*\{)')


def _zipped(columns: dict[str, list[Any]]) -> list[Any]:
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def _records_in(whole: dict[str, Any], roles: Sequence[Role], name: str) -> list[Any]:
    """The records that the object stands for."""
    source, members = roles[0], list(whole.values())
    inputs = [value for key, value in whole.items() if source.answers_to(key)]
    nested = [key for key, value in whole.items() if isinstance(value, dict) for key in value if source.answers_to(key)]
    token_ids = isinstance(whole.get("input_ids"), list) and not any(
        isinstance(each, list) for each in whole["input_ids"]
    )
    if not whole or token_ids or any(isinstance(value, str) for value in inputs):
        return [whole] if whole else []
    if isinstance(whole.get("columns"), list) and isinstance(whole.get("data"), list):
        return [whole["columns"], *whole["data"]]
    wrapped = {
        key: value for key, value in whole.items() if isinstance(value, list) and value and isinstance(value[0], dict)
    }
    if len(wrapped) == 1:
        return next(iter(wrapped.values()))
    if not wrapped and all(isinstance(value, list) and len(value) == len(members[0]) for value in members):
        return _zipped(whole)
    if all(isinstance(value, dict) for value in members):
        if (nested and not inputs) or all(key.isdigit() for key in whole):
            return members
        if all(value.keys() == members[0].keys() for value in members):
            return _zipped({key: [value[index] for index in members[0]] for key, value in whole.items()})
    raise DataError(
        f"{name} is one JSON object with the keys {listed(list(whole))}, and its records cannot be made out. "
        f"Save them as an array of objects or, if it is one record, give {source.option}."
    )


class JsonRecords(Layout):
    """A subclass for a layout of its own recognises it by `head`, and gives `records`."""

    def recognised(self) -> str | None:
        if self.suffix in (".json", ".jsonl", ".ndjson") or _LOOKS_LIKE_JSON.match(self.head):
            return "JSON Lines" if is_json_lines(self.head, self.suffix) else "JSON"
        return None

    def records(self, value: Any, is_whole_file: bool) -> list[Any]:
        """The records that one value stands for. A `BadRowError` makes it a bad row."""
        return _records_in(value, self.roles, self.file.name) if is_whole_file and isinstance(value, dict) else [value]

    def _start_of_wrapped_array(self) -> int:
        """SQuAD's and TriviaQA's files are too large to be read as one value."""
        wrapper = _WRAPPER.match(self.head)
        return wrapper.end() if wrapper and re.search(r'"(qas|QuestionId)"\s*:', self.head) else 0

    def rows(self) -> Iterator[Row]:
        """Nested fields get dotted names."""
        by_line, in_array = is_json_lines(self.head, self.suffix), self.head.lstrip().startswith("[")
        start = 0 if by_line else self._start_of_wrapped_array()
        in_array = in_array or bool(start)
        found = line_values(self.file) if by_line else values(self.file, in_array, start)
        first = [] if by_line or in_array else list(islice(found, 2))
        for row in chain(first, found):
            try:
                records = [] if row.fault else self.records(row.cells, len(first) == 1)
            except BadRowError as fault:
                row, records = Row(row.line, [], str(fault)), []
            yield from [row] if row.fault else (as_row(row.line, each) for each in records)
