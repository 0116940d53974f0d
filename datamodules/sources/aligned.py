"""Reads parallel text from two files, where line n of one is the translation of line n of the other."""

from collections.abc import Iterator
from itertools import repeat
from typing import NamedTuple

from datamodules.errors import DataError
from datamodules.plural import counted
from datamodules.sources.reader import Reader
from datamodules.sources.record import Record
from datamodules.sources.table import Shard
from datamodules.sources.text import MAX_CELL, TextFile


class _LineCount(NamedTuple):
    total: int
    without_trailing_blanks: int


def _lines(file: TextFile) -> Iterator[str]:
    """Yield the lines without their ends.

    Crawled corpora have stray CRs inside their lines. So in a file that has LFs, a CR alone ends no line.
    """
    has_lf = "\n" in next(file.chunks(), "")
    pieces: list[str] = []
    for piece in file.lines():
        pieces.append(piece)
        if has_lf and piece.endswith("\r"):
            continue
        yield "".join(pieces).rstrip("\r\n")
        pieces = []
    if pieces:
        yield "".join(pieces).rstrip("\r\n")


def _count_lines(file: TextFile) -> _LineCount:
    total = 0
    last_filled = 0
    for line in _lines(file):
        total += 1
        if line.strip():
            last_filled = total
    return _LineCount(total, last_filled)


def _length_mismatch(source: TextFile, target: TextFile) -> str | None:
    """Describe how the two files differ in length, or return None if they differ only by blank lines at the end."""
    source_count = _count_lines(source)
    target_count = _count_lines(target)
    needed = max(source_count.without_trailing_blanks, target_count.without_trailing_blanks)
    if needed <= min(source_count.total, target_count.total):
        return None
    return f"{source.name} has {counted(source_count.total, 'line')} and {target.name} has {target_count.total:,}."


def _open(shard: Shard, reader: Reader) -> TextFile:
    if shard.path is None:
        raise DataError(f"{shard.name} is a data set, and line-aligned data has to be in text files.")
    return TextFile(shard.path, shard.name, encoding=reader.options.encoding, expected=reader.options.like.encoding)


def _line_records(source: TextFile, target: TextFile | None, reader: Reader) -> Iterator[Record]:
    maker = reader.record_maker()
    keeps_blank = reader.blank_inputs == "keep"
    translations = _lines(target) if target else repeat("")
    line_pairs = zip(_lines(source), translations, strict=False)
    for number, (text, translation) in enumerate(line_pairs, 1):
        place = f"{source.name}, line {number}"
        has_text = bool(text.strip())
        has_translation = bool(translation.strip())
        if not has_text:
            reader.account.blank += 1
        if len(text) > MAX_CELL or len(translation) > MAX_CELL:
            raise DataError(f"{place}: over {MAX_CELL // 2**20} million characters, the limit for one text.")
        if keeps_blank or (has_text and has_translation):
            targets = (translation,) if has_translation else ()
            yield Record(place, maker.input_text(place, {"input": text}), targets=targets)
        elif has_text or has_translation:
            empty_side = target if has_text and target else source
            reader.bad_row(f"{empty_side.name}, line {number}", "it is empty, and its counterpart is not")


def aligned_records(source: Shard, target: Shard | None, reader: Reader) -> Iterator[Record]:
    """Yield a record for each pair of lines. An empty line loses only its own pair, and never shifts the others."""
    reader.check_splitting_columns(source.name, found=())
    source_file = _open(source, reader)
    target_file = None if target is None else _open(target, reader)

    # The lengths are compared first: a missing line spoils every pair after it, so it is the fault to report.
    if target_file is None:
        _count_lines(source_file)  # A damaged file is then reported before its first record, as it is in a pair.
    elif mismatch := _length_mismatch(source_file, target_file):
        if reader.blank_inputs != "keep":
            raise DataError(f"{mismatch} Line-aligned files need the same number.")
        reader.account.warnings.append(f"{mismatch} Predicting goes on without the latter.")
        target_file = None

    yield from _line_records(source_file, target_file, reader)

    description = f"aligned with {target_file.name}" if target_file else "each line is an input"
    reader.account.files.append(f"{source.name} (plain text, {source_file.encoding}): {description}")
    reader.note_encoding(source_file)
    if target_file:
        reader.note_encoding(target_file)
