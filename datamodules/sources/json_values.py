"""Streams the values of a JSON file, each with its line.

The parser is Python's own: those that stream by themselves refuse NaN, which Python writes, and respell numbers.
"""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from datamodules.errors import DataError
from datamodules.sources.kept import Number
from datamodules.sources.table import Row
from datamodules.sources.text import MAX_ROW, TextFile

MAX_DEPTH = 32
_TOO_DEEP = f"JSON nested more than {MAX_DEPTH} levels deep"
_DECODER = json.JSONDecoder(parse_int=Number, parse_float=Number, parse_constant=str)
_WHITESPACE = " \t\r\n"
_NOT_WHITESPACE = re.compile(r"[^ \t\r\n]")
_CHUNK_CHARACTERS = 2**16
_END_MARGIN = 16
"""A value or a fault this near to the end of the text that was read may come from where the text was cut."""


def flatten(record: dict[str, Any], prefix: str = "", depth: int = 1) -> dict[str, Any]:
    """Give nested fields dotted names: `{"a": {"b": 1}}` becomes `{"a.b": 1}`.

    A list of objects becomes a list for each field: `{"a": [{"b": 1}, {"b": 2}]}` becomes `{"a.b": [1, 2]}`.
    """
    if depth > MAX_DEPTH:
        raise RecursionError
    flat = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat.update(flatten(value, f"{prefix}{key}.", depth + 1))
        elif isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
            fields = dict.fromkeys(field for item in value for field in item)
            for field in fields:
                flat[f"{prefix}{key}.{field}"] = [item.get(field) for item in value]
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def as_row(line: int, value: Any) -> Row:
    """Make a row of a value. An object gives cells by key, an array cells by position, and anything else one cell."""
    if isinstance(value, dict):
        try:
            return Row(line, flatten(value))
        except RecursionError:
            return Row(line, [], _TOO_DEEP)
    if isinstance(value, list):
        return Row(line, value)
    return Row(line, [value])


class _Scanner:
    """Walks through a JSON file, and holds only as much of its text as the next value needs.

    Args:
        file: The text.
        start: How many characters to pass over.
    """

    def __init__(self, file: TextFile, start: int = 0) -> None:
        self._file_name = file.name
        self._chunks = file.chunks()
        self._text = ""
        while len(self._text) < start:
            self._text += next(self._chunks)
        self._offset = start
        self._line = 1 + self._text.count("\n", 0, start)
        self._read_since_last_value = 0

    def peek(self) -> str:
        """Move past any whitespace, and return the next character. It is empty at the end of the file."""
        character = self._text[self._offset : self._offset + 1]
        if character and character not in _WHITESPACE:
            return character
        while True:
            match = _NOT_WHITESPACE.search(self._text, self._offset)
            end = match.start() if match else len(self._text)
            self._line += self._text.count("\n", self._offset, end)
            self._offset = end
            if match:
                return match.group()
            if not self._read_more():
                return ""

    def take_punctuation(self, allowed: str) -> str:
        """Move past an array's next bracket or comma, and return it. Raise if it is not among the `allowed`."""
        character = self.peek()
        if not character:
            raise self.syntax_error("Expecting value")
        if character not in allowed:
            raise self.syntax_error("the array has no comma or closing bracket here")
        self._offset += 1
        return character

    def take_value(self) -> Row:
        """Move past the next value, and return it as the `cells` of a row."""
        self.peek()
        while True:
            fault = ""
            try:
                value, end = _DECODER.raw_decode(self._text, self._offset)
            except json.JSONDecodeError as error:
                fault = error.msg
                end = error.pos
            except RecursionError:
                raise self._error(_TOO_DEEP) from None
            may_go_on = fault.startswith("Unterminated") or end > len(self._text) - _END_MARGIN
            if not may_go_on or not self._read_more():
                break

        first_line = self._line
        self._line += self._text.count("\n", self._offset, end)
        if fault:
            raise self.syntax_error(fault)
        self._offset = end
        self._read_since_last_value = 0
        return Row(first_line, value)

    def syntax_error(self, fault: str) -> DataError:
        return self._error(f"broken JSON ({fault})")

    def _error(self, problem: str) -> DataError:
        return DataError(f"{self._file_name}, line {self._line}: {problem}. Mend the file.")

    def _read_more(self) -> bool:
        """Append more of the file to the text that is left. Return whether there was any."""
        # Counted from the last value, so that endless whitespace reaches the limit too.
        if self._read_since_last_value > MAX_ROW:
            raise self._error(f"a JSON value of over {MAX_ROW // 2**20} million characters, the limit for one record")
        # Doubling the text means that a long value is parsed only a few times over.
        chunk_count = 1 + (len(self._text) - self._offset) // _CHUNK_CHARACTERS
        more = "".join(islice(self._chunks, chunk_count))
        if not more:
            return False
        self._text = self._text[self._offset :] + more
        self._offset = 0
        self._read_since_last_value += len(more)
        return True


def line_values(file: TextFile) -> Iterator[Row]:
    """Yield the value of each line, as the `cells` of a row."""
    for number, line in enumerate(file.lines(), 1):
        if not line.strip():
            continue
        try:
            yield Row(number, _DECODER.decode(line))
        except json.JSONDecodeError as error:
            yield Row(number, [], f"broken JSON at column {error.pos + 1} ({error.msg})")
        except RecursionError:
            yield Row(number, [], _TOO_DEEP)


def consecutive_values(file: TextFile) -> Iterator[Row]:
    """Yield values that follow each other, on any number of lines each, as the `cells` of rows."""
    scanner = _Scanner(file)
    while scanner.peek():
        yield scanner.take_value()


def array_values(file: TextFile, start: int = 0) -> Iterator[Row]:
    """Yield the members of an array, as the `cells` of rows.

    Args:
        file: The text.
        start: Where the array begins, if it lies inside another value. What follows it is then not read.
    """
    scanner = _Scanner(file, start)
    scanner.take_punctuation("[")
    if scanner.peek() == "]":
        scanner.take_punctuation("]")
    else:
        yield scanner.take_value()
        while scanner.take_punctuation(",]") == ",":
            yield scanner.take_value()
    if start == 0 and scanner.peek():
        raise scanner.syntax_error("text follows the array")


def is_json_lines(head: str, suffix: str) -> bool:
    """Return whether a JSON file that begins with `head` has a value on each line."""
    first_line, _, rest = head.lstrip().replace("\r", "\n").partition("\n")
    opens_array = first_line.startswith("[")
    is_named_so = suffix in (".jsonl", ".ndjson") and not opens_array
    try:
        first_value = _DECODER.decode(first_line)
    except (json.JSONDecodeError, RecursionError):
        # This is a broken or very long first line of JSON Lines, or else a value that spans lines.
        if is_named_so and first_line.strip() != "{":
            return True
        return not opens_array and rest.lstrip("\n").startswith("{")
    if is_named_so or rest.strip():
        return True
    return not isinstance(first_value, list | dict)
