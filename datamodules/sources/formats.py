"""Deciding what kind of file a shard is: by its first bytes, then its suffix, then its text."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from datamodules.errors import DataError
from datamodules.sources import arrow_rows
from datamodules.sources.cells import BadRowError, is_empty
from datamodules.sources.delimited import DELIMITERS, Dialect, find_dialect, split_rows
from datamodules.sources.excel_rows import excel_table
from datamodules.sources.header import is_usual_header
from datamodules.sources.layouts import Layout, RecordLayout
from datamodules.sources.memory import rows_table
from datamodules.sources.roles import Role
from datamodules.sources.table import ReadOptions, Row, Shard, Table, TrainingFile
from datamodules.sources.text import CutOffError, TextFile, open_bytes
from datamodules.subclasses import subclasses

_MOST_FAULTS = 200
_DELIMITER_SAMPLE = 5
_TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".psv")
_REFUSED = {
    rb"\xd0\xcf\x11\xe0": "an old Excel or a password-protected workbook. Save it as plain .xlsx or CSV",
    rb"(?s).{257}ustar(\x00|  \x00)": "a tar archive. Unpack it and give the folder",
    rb"%PDF-": "a PDF. Extract its text first",
    rb"version https://git-lfs": "a Git LFS pointer and not the data. Run git lfs pull",
}


def _first_bytes(path: Path, name: str) -> bytes:
    try:
        with open_bytes(path) as file:
            return file.read(512)
    except PermissionError:
        raise DataError(f"{name} cannot be read: permission denied.") from None
    except Exception:
        return b""  # Reading it as text reports the break, with its line.


def _binary_table(shard: Shard, path: Path, options: ReadOptions) -> Table | None:
    magic = _first_bytes(path, shard.name)
    for pattern, advice in _REFUSED.items():
        if re.match(pattern, magic):
            raise DataError(f"{shard.name} is {advice}.")
    if re.match(rb"\x80[\x02-\x05]", magic) or shard.suffix in (".pkl", ".pickle"):
        if not options.trust_pickle:
            raise DataError(
                f"{shard.name} is a pickle, and loading it runs any code that it holds. "
                "If you trust it, pass --data.trust_pickle true."
            )
        return arrow_rows.pickle_table(open_bytes(path), shard.name)
    kind = re.match(rb"PAR1(?=[\x00-\x1f])|ARROW1(?=\x00)|\xff\xff\xff\xff|PK\x03\x04", magic)
    if kind is None:
        return None
    with path.open("rb") as file:
        if not file.read(6).startswith(kind[0]):
            raise DataError(f"{shard.name} is a compressed Parquet, Arrow or Excel file. Unpack it first.")
    if kind[0] == b"PAR1":
        return arrow_rows.parquet_table(path, shard.name)
    if kind[0].startswith(b"PK"):
        return excel_table(path, shard.name, options.sheet, options.like.sheet)
    return arrow_rows.arrow_table(path, shard.name, streamed=kind[0] != b"ARROW1")


def _head(file: TextFile) -> str:
    head = ""
    with suppress(CutOffError):
        for line in file.lines(2**16):  # A whole chunk would be lost with a break in it.
            head += line
            if len(head) >= 2**18:
                break
    return head


def _one_column_rows(file: TextFile, suffix: str) -> Iterator[Row]:
    """A table of one column may still quote its cells, and often leaves its commas and quotes as they are."""
    delimiter = "," if suffix == ".csv" else "\t"
    for row in split_rows(file.lines(), Dialect(delimiter, width=1)):
        yield row if row.fault else Row(row.line, [delimiter.join(row.cells)])


def _first_line(head: str) -> str:
    return re.split(r"[\r\n]", head.lstrip(), maxsplit=1)[0]


def _table_dialect(file: TextFile, head: str, roles: Sequence[Role], named_table: bool) -> Dialect | None:
    """The dialect of a file of several columns, or None where each line is one text."""

    def is_header(cells: list[str]) -> bool:
        return is_usual_header(cells, roles)

    candidates = "".join(DELIMITERS)
    if one_column := _one_column_will_do(roles):
        if roles[0].answers_to(_first_line(head).strip('" ')):
            return None
        # Prose may have a comma in every line. It seldom has a tab in each, but a corpus may.
        expects_columns = len(roles) > 1 or roles[0].given is not None
        candidates = candidates if named_table else "\t" if expects_columns else ""
    dialect = find_dialect(file, None, is_header, candidates)
    if dialect and dialect.delimiter == "," and dialect.spaced and (one_column or not named_table):
        return dialect if is_header(_first_line(head).split(",")) else None
    return dialect


def _has_training_delimiter(head: str, like: TrainingFile, roles: Sequence[Role]) -> bool:
    """Return whether a later file is split by the delimiter that was given for the training file."""
    if like.delimiter is None:
        return False
    lines = [line for line in re.split(r"[\r\n]", head) if line.strip()][:_DELIMITER_SAMPLE]
    if not lines or not all(like.delimiter in line for line in lines):
        return False
    if any(roles[0].is_told(cell.strip('"')) for cell in lines[0].split(like.delimiter)):
        return True
    # Texts hold these too, in prose and in a table with another delimiter.
    is_punctuation = like.delimiter in ", " or f"{like.delimiter} " in lines[0]
    return not is_punctuation


def _one_column_will_do(roles: Sequence[Role]) -> bool:
    return sum(not role.optional for role in roles) == 1


def _writes_text(roles: Sequence[Role]) -> bool:
    return roles[-1].name == "target" and roles[-1].holds == "text" and not roles[-1].classes


def _laid_out(rows: Iterator[Row], layout: RecordLayout) -> Iterator[Row]:
    for row in rows:
        try:
            is_record = isinstance(row.cells, dict) and not row.fault and not is_empty(row)
            yield from [Row(row.line, each) for each in layout.records(row.cells)] if is_record else [row]  # type: ignore[arg-type]
        except BadRowError as fault:
            yield Row(row.line, [], str(fault))


def _with_record_layout(table: Table, roles: Sequence[Role]) -> Table:
    head = list(islice(table.rows, 1))
    while head and head[-1].fault and len(head) < _MOST_FAULTS and (row := next(table.rows, None)):
        head.append(row)
    table.rows = chain(head, table.rows)
    for kind in subclasses(RecordLayout, children_first=True) if head and isinstance(head[-1].cells, dict) else ():
        if name := (layout := kind(head[-1].cells, roles)).recognised():  # type: ignore[arg-type]
            return replace(
                table, rows=_laid_out(table.rows, layout), form=f"{table.form}, {name}", columns=kind.columns
            )
    return table


def open_table(shard: Shard, options: ReadOptions, roles: Sequence[Role]) -> tuple[Table, TextFile | None]:
    """Open a shard. Text formats also give their `TextFile`."""
    table, file = _open(shard, options, roles)
    if not _writes_text(roles):
        return replace(table, template=None), file
    return _with_record_layout(table, roles) if options.record_layouts else table, file


def _open(shard: Shard, options: ReadOptions, roles: Sequence[Role]) -> tuple[Table, TextFile | None]:
    if shard.rows is not None:
        return rows_table(shard.rows, "in memory", _one_column_will_do(roles)), None
    if shard.path is None:
        return arrow_rows.dataset_table(shard.dataset, shard.name), None
    if table := _binary_table(shard, shard.path, options):
        return table, None

    file = TextFile(shard.path, shard.name, options.encoding, options.like.encoding)
    head = _head(file)
    if _has_training_delimiter(head, options.like, roles):
        options = replace(options, delimiter=options.like.delimiter)
    is_table = options.delimiter is not None and "json" not in shard.suffix
    for kind in subclasses(Layout, children_first=True) if head.strip() and not is_table else ():
        if form := (layout := kind(file, head, shard.suffix, roles)).recognised():
            return Table(layout.rows(), form, placed=layout.placed(), template=layout.template), file
    named_table = shard.suffix in _TABLE_SUFFIXES or bool(options.header)
    if options.delimiter is None:
        dialect = _table_dialect(file, head, roles, named_table)
    else:
        dialect = find_dialect(file, options.delimiter, lambda cells: False, candidates=options.delimiter)
    if dialect:
        form = f"{DELIMITERS.get(dialect.delimiter, repr(dialect.delimiter))}-separated"
        return Table(split_rows(file.lines(), dialect), form), file
    # A file to predict for may have its column's name on top. A corpus has no columns.
    has_name = len(roles) > 1 and roles[0].answers_to(_first_line(head))
    if _one_column_will_do(roles) and not named_table:
        rows = (Row(number, [line.rstrip("\r\n")]) for number, line in enumerate(file.lines(), 1))
        return Table(rows, "plain text", plain=not has_name), file
    return Table(_one_column_rows(file, shard.suffix), "one column"), file
