"""Decides what a text file holds: a named layout, a table with a delimiter, or one text in each line."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from datamodules.sources.delimited import Dialect, split_rows
from datamodules.sources.dialects import DELIMITERS, dialect_with_delimiter, find_dialect
from datamodules.sources.header import is_usual_header
from datamodules.sources.layouts import Layout
from datamodules.sources.roles import Role, needs_one_column
from datamodules.sources.table import ReadOptions, Row, Table
from datamodules.sources.text import CutOffError, TextFile
from datamodules.subclasses import subclasses

ONE_COLUMN = "one column"
"""The format name of a table in which no delimiter was found."""

_HEAD_CHARACTERS = 2**18
_DELIMITER_SAMPLE_LINES = 5
_TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".psv")


def _read_head(file: TextFile) -> str:
    head = ""
    with suppress(CutOffError):
        # By lines, because a whole chunk would be lost if the file breaks off inside it.
        for line in file.lines(longest=2**16):
            head += line
            if len(head) >= _HEAD_CHARACTERS:
                break
    return head


def _first_line(head: str) -> str:
    return re.split(r"[\r\n]", head.lstrip(), maxsplit=1)[0]


def _has_training_delimiter(head: str, delimiter: str | None, input_role: Role) -> bool:
    """Return whether a later file is split by the delimiter that was given for the training file."""
    if delimiter is None:
        return False
    non_blank_lines = [line for line in re.split(r"[\r\n]", head) if line.strip()]
    lines = non_blank_lines[:_DELIMITER_SAMPLE_LINES]
    if not lines or not all(delimiter in line for line in lines):
        return False
    if any(input_role.is_told(cell.strip('"')) for cell in lines[0].split(delimiter)):
        return True
    # Texts hold these too, in prose and in a table with another delimiter.
    is_punctuation = delimiter in (",", " ") or f"{delimiter} " in lines[0]
    return not is_punctuation


def _layout_table(file: TextFile, head: str, suffix: str, roles: Sequence[Role]) -> Table | None:
    """Read the file by the first layout that recognises it. Return None if none does."""
    if not head.strip():
        return None
    for layout_class in subclasses(Layout, children_first=True):
        layout = layout_class(file, head, suffix, roles)
        if format_name := layout.recognised():
            return Table(layout.rows(), format_name, column_choice=layout.column_choice(), template=layout.template)
    return None


def _candidate_delimiters(roles: Sequence[Role], is_declared_table: bool) -> str:
    """Return the delimiters that make a file a table even if it has no header."""
    if is_declared_table or not needs_one_column(roles):
        return "".join(DELIMITERS)
    # Prose may have a comma in every line. It seldom has a tab in each, but a corpus may.
    expects_columns = len(roles) > 1 or roles[0].given is not None
    return "\t" if expects_columns else ""


def _is_name_of_one_column(line: str, role: Role) -> bool:
    """Return whether a line names the role's column and no other. `en<tab>ro` has the word `en`, and names two."""
    has_delimiter = any(delimiter in line for delimiter in DELIMITERS)
    return role.is_told(line) or (role.answers_to(line) and not has_delimiter)


def _infer_dialect(file: TextFile, head: str, roles: Sequence[Role], is_declared_table: bool) -> Dialect | None:
    """Return the dialect of a file of several columns, or None where each line is one text."""
    first_line = _first_line(head)
    one_column_is_enough = needs_one_column(roles)
    if one_column_is_enough and _is_name_of_one_column(first_line.strip('" '), roles[0]):
        return None

    dialect = find_dialect(
        file,
        is_header=lambda cells: is_usual_header(cells, roles),
        candidates=_candidate_delimiters(roles, is_declared_table),
    )
    if dialect is None:
        return None
    # Prose has a space after each comma. It takes a header to show that such a file is a table.
    looks_like_prose = dialect.delimiter == "," and dialect.spaced
    may_be_prose = one_column_is_enough or not is_declared_table
    if looks_like_prose and may_be_prose and not is_usual_header(first_line.split(","), roles):
        return None
    return dialect


def _delimited_table(file: TextFile, dialect: Dialect) -> Table:
    delimiter_name = DELIMITERS.get(dialect.delimiter, repr(dialect.delimiter))
    return Table(split_rows(file.lines(), dialect), f"{delimiter_name}-separated")


def _line_rows(file: TextFile) -> Iterator[Row]:
    for number, line in enumerate(file.lines(), 1):
        yield Row(number, [line.rstrip("\r\n")])


def _one_column_rows(file: TextFile, suffix: str) -> Iterator[Row]:
    """Yield the rows of a table of one column. It may quote its cells, and often leaves commas and quotes bare."""
    delimiter = "," if suffix == ".csv" else "\t"
    for row in split_rows(file.lines(), Dialect(delimiter, width=1)):
        if row.fault:
            yield row
        else:
            yield Row(row.line, [delimiter.join(row.cells)])


def open_text_table(file: TextFile, suffix: str, options: ReadOptions, roles: Sequence[Role]) -> Table:
    """Open a text file, whose name ends in `suffix`, in the format that its beginning shows."""
    head = _read_head(file)
    delimiter = options.delimiter
    if _has_training_delimiter(head, options.like.delimiter, input_role=roles[0]):
        delimiter = options.like.delimiter

    if delimiter is None or "json" in suffix:
        table = _layout_table(file, head, suffix, roles)
        if table is not None:
            return table
    if delimiter is not None:
        return _delimited_table(file, dialect_with_delimiter(file, delimiter))

    is_declared_table = suffix in _TABLE_SUFFIXES or bool(options.header)
    dialect = _infer_dialect(file, head, roles, is_declared_table)
    if dialect is not None:
        return _delimited_table(file, dialect)
    if is_declared_table or not needs_one_column(roles):
        return Table(_one_column_rows(file, suffix), ONE_COLUMN)

    # A file to predict for may have its column's name on top. A corpus has no columns.
    has_header = len(roles) > 1 and roles[0].answers_to(_first_line(head))
    return Table(_line_rows(file), "plain text", is_plain_text=not has_header)
