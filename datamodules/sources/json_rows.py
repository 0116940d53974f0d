"""JSON as an array or as lines. Both stream, and numbers stay as they were typed."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from datamodules.errors import DataError
from datamodules.sources.json_shapes import records_in
from datamodules.sources.roles import Role
from datamodules.sources.table import MAX_ROW, Row
from datamodules.sources.text import TextFile

MAX_DEPTH = 32
_TOO_DEEP = f"JSON nested more than {MAX_DEPTH} levels deep"
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
_SPACE = re.compile(r"[ \t\r\n]*")
_LOOKS_LIKE_JSON = re.compile(r'\s*(\{\s*"[^"\n]*"\s*:|\[\s*(\{\s*"|\[\s*"|"[^\n]*"\s*(,\s*"|\]\s*$)))')


def looks_like_json(head: str) -> bool:
    """Whether a file that begins with `head` is JSON, and not prose that opens with a bracket."""
    return bool(_LOOKS_LIKE_JSON.match(head))


def flatten(record: dict[str, Any], prefix: str = "", depth: int = 1) -> dict[str, Any]:
    """Give nested fields dotted names: `{"a": {"b": 1}}` becomes `{"a.b": 1}`."""
    if depth > MAX_DEPTH:
        raise RecursionError
    flat = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat.update(flatten(value, f"{prefix}{key}.", depth + 1))
        elif isinstance(value, list) and value and all(isinstance(each, dict) for each in value):
            for field in dict.fromkeys(field for each in value for field in each):
                flat[f"{prefix}{key}.{field}"] = [each.get(field) for each in value]
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def as_row(line: int, value: Any) -> Row:
    """An object gives cells by key, an array cells by position, and anything else one cell."""
    try:
        if isinstance(value, dict):
            return Row(line, flatten(value))
    except RecursionError:
        return Row(line, [], _TOO_DEEP)
    return Row(line, value if isinstance(value, list) else [value])


def _line_rows(file: TextFile) -> Iterator[Row]:
    for number, line in enumerate(file.lines(), 1):
        if line.strip():
            try:
                yield as_row(number, _DECODER.decode(line))
            except json.JSONDecodeError as error:
                yield Row(number, [], f"broken JSON at column {error.pos + 1} ({error.msg})")
            except RecursionError:
                yield Row(number, [], _TOO_DEEP)


class _Scanner:
    """Takes JSON values one by one from a stream, holding little more than the current one."""

    def __init__(self, file: TextFile) -> None:
        self.name = file.name
        self._chunks = file.chunks()
        self._buffer = ""
        self._at = 0
        self.line = 1

    def _read_more(self) -> bool:
        """Double what is held, so that a long value is parsed only a few times over."""
        parts = [self._buffer[self._at :]]
        if len(parts[0]) > MAX_ROW:
            raise self.error(f"a JSON value of over {MAX_ROW // 2**20} million characters, the limit for one record")
        added = 0
        for chunk in self._chunks:
            parts.append(chunk)
            added += len(chunk)
            if added > len(parts[0]):
                break
        self._buffer, self._at = "".join(parts), 0
        return added > 0

    def _advance(self, to: int) -> None:
        self.line += self._buffer.count("\n", self._at, to)
        self._at = to

    def error(self, fault: str, lines_on: int = 0) -> DataError:
        return DataError(f"{self.name}, line {self.line + lines_on}: {fault}. Mend the file.")

    def peek(self) -> str:
        """The next character that is not white space, or "" at the end."""
        skipped = 0
        while True:
            space = _SPACE.match(self._buffer, self._at)
            assert space is not None
            skipped += space.end() - self._at
            self._advance(space.end())
            if skipped > MAX_ROW:
                raise self.error(f"over {MAX_ROW // 2**20} million characters of white space")
            if self._at < len(self._buffer) or not self._read_more():
                return self._buffer[self._at : self._at + 1]

    def accept(self, mark: str) -> bool:
        found = self.peek() == mark
        self._at += found
        return found

    def value(self) -> tuple[int, Any]:
        """The next value and its first line."""
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                lines_on = self._buffer.count("\n", self._at, error.pos)
                may_go_on = error.msg.startswith("Unterminated") or error.pos > len(self._buffer) - 16
                if not may_go_on or not self._read_more():
                    raise self.error(f"broken JSON ({error.msg})", lines_on) from None
                continue
            except RecursionError:
                raise self.error(_TOO_DEEP) from None
            length = end - self._at
            # A number at the very end of the buffer may go on in the next chunk.
            if len(self._buffer) - end > 2 or not self._read_more():
                line = self.line
                self._advance(self._at + length)
                return line, value


def _array_rows(scanner: _Scanner) -> Iterator[Row]:
    scanner.accept("[")
    more = not scanner.accept("]")
    while more:
        yield as_row(*scanner.value())
        more = not scanner.accept("]")
        if more and not scanner.accept(","):
            raise scanner.error("broken JSON (the array has no comma or closing bracket here)")
    if scanner.peek():
        raise scanner.error("broken JSON (text follows the array)")


def _object_rows(scanner: _Scanner, roles: Sequence[Role]) -> Iterator[Row]:
    """Objects one after another, or a single one that holds all the records."""
    line, first = scanner.value()
    if isinstance(first, dict) and not scanner.peek():
        yield from (as_row(line, record) for record in records_in(first, roles, scanner.name))
        return
    yield as_row(line, first)
    while scanner.peek():
        yield as_row(*scanner.value())


def json_rows(file: TextFile, head: str, suffix: str, roles: Sequence[Role]) -> tuple[Iterator[Row], str]:
    """The rows of a JSON file that begins with `head`, and the name of its form."""
    first, _, rest = head.lstrip().replace("\r", "\n").partition("\n")
    opens_array = first.startswith("[")
    try:
        whole = _DECODER.decode(first)
    except (json.JSONDecodeError, RecursionError):
        # A broken or very long first line of JSON Lines, or a value that spans lines.
        by_line = not opens_array and (
            (suffix in (".jsonl", ".ndjson") and first.strip() != "{") or rest.lstrip("\n")[:1] == "{"
        )
    else:
        by_line = (
            bool(rest.strip())
            or (suffix in (".jsonl", ".ndjson") and not opens_array)
            or not isinstance(whole, list | dict)
        )
    if by_line:
        return _line_rows(file), "JSON Lines"
    scanner = _Scanner(file)
    return (_array_rows(scanner) if opens_array else _object_rows(scanner, roles)), "JSON"
