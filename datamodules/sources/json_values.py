"""The values of a JSON file, streamed, each with its line.

The parser is Python's own: those that stream by themselves refuse NaN, which Python writes, and respell numbers.
"""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from datamodules.errors import DataError
from datamodules.sources.kept import Number
from datamodules.sources.table import MAX_ROW, Row
from datamodules.sources.text import TextFile

MAX_DEPTH = 32
_TOO_DEEP = f"JSON nested more than {MAX_DEPTH} levels deep"
_DECODER = json.JSONDecoder(parse_int=Number, parse_float=Number, parse_constant=str)
_END = "\0"
_SPACE = re.compile(r"[ \t\r\n]*")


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


def line_values(file: TextFile) -> Iterator[Row]:
    """Each line's value, as the `cells` of a row."""
    for number, line in enumerate(file.lines(), 1):
        if line.strip():
            try:
                yield Row(number, _DECODER.decode(line))
            except json.JSONDecodeError as error:
                yield Row(number, [], f"broken JSON at column {error.pos + 1} ({error.msg})")
            except RecursionError:
                yield Row(number, [], _TOO_DEEP)


def values(file: TextFile, in_array: bool, skip: int = 0) -> Iterator[Row]:
    """The members of one array, or else values that follow each other, as the `cells` of rows.

    With `skip`, the array begins after so many characters, and what follows it is not read.
    """
    chunks, text = file.chunks(), ""
    while len(text) < skip:
        text += next(chunks)
    at, line, read = skip, 1 + text.count("\n", 0, skip), 0
    expected, previous = "[" if in_array else "", ""  # The marks that may come next. With none, a value does.
    while True:
        start = _SPACE.match(text, at).end()  # type: ignore[union-attr]
        line, at, end, fault = line + text.count("\n", at, start), start, len(text), ""
        mark = text[at : at + 1]
        if skip and expected == _END:
            return
        if mark and (mark in expected or mark + previous == "]["):
            at, expected, previous = at + 1, _END if mark == "]" else "", mark
            continue
        if mark and expected:
            fault = "text follows the array" if expected == _END else "the array has no comma or closing bracket here"
            raise DataError(f"{file.name}, line {line}: broken JSON ({fault}). Mend the file.")
        try:
            value, end = _DECODER.raw_decode(text, at)
        except json.JSONDecodeError as error:
            fault, end = error.msg, error.pos
        except RecursionError:
            raise DataError(f"{file.name}, line {line}: {_TOO_DEEP}. Mend the file.") from None
        # What ends at the end of the text may go on. Doubling the text parses a long value only a few times over.
        if fault.startswith("Unterminated") or end > len(text) - 16:
            if read > MAX_ROW:  # Since the last value, so that endless spaces count too.
                limit = f"a JSON value of over {MAX_ROW // 2**20} million characters, the limit for one record"
                raise DataError(f"{file.name}, line {line}: {limit}. Mend the file.")
            if more := "".join(islice(chunks, 1 + (len(text) - at) // 2**16)):
                text, at, read = text[at:] + more, 0, read + len(more)
                continue
        if not mark and (expected == _END or not in_array):
            return
        if fault:
            raise DataError(
                f"{file.name}, line {line + text.count(chr(10), at, end)}: broken JSON ({fault}). Mend the file."
            )
        yield Row(line, value)
        line, at, read = line + text.count("\n", at, end), end, 0
        expected, previous = ",]" if in_array else "", ""


def is_json_lines(head: str, suffix: str) -> bool:
    """Whether a JSON file that begins with `head` has a value on each line."""
    first, _, rest = head.lstrip().replace("\r", "\n").partition("\n")
    named = suffix in (".jsonl", ".ndjson") and not first.startswith("[")
    try:
        return not isinstance(_DECODER.decode(first), list | dict) or bool(rest.strip()) or named
    except (json.JSONDecodeError, RecursionError):
        # A broken or very long first line of JSON Lines, or a value that spans lines.
        return (named and first.strip() != "{") or (not first.startswith("[") and rest.lstrip("\n")[:1] == "{")
