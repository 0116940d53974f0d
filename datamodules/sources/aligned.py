"""Parallel text in two files, where line n of one is the translation of line n of the other."""

from collections.abc import Iterator
from itertools import repeat

from datamodules.errors import DataError
from datamodules.sources.reader import Reader, Record
from datamodules.sources.table import MAX_CELL, Shard
from datamodules.sources.text import TextFile


def _lines(file: TextFile) -> Iterator[str]:
    """Crawled corpora have stray CRs inside their lines. Where LF ends lines, those end none."""
    has_lf = "\n" in next(file.chunks(), "")
    pieces: list[str] = []
    for piece in file.lines():
        pieces.append(piece)
        if not (has_lf and piece.endswith("\r")):
            yield "".join(pieces).rstrip("\r\n")
            pieces = []
    if pieces:
        yield "".join(pieces).rstrip("\r\n")


def _count(file: TextFile) -> tuple[int, int]:
    """The number of lines, and the number up to the last one that is not blank."""
    total = filled = 0
    for total, line in enumerate(_lines(file), 1):
        filled = total if line.strip() else filled
    return total, filled


def _open(shard: Shard, reader: Reader) -> TextFile:
    if shard.path is None:
        raise DataError(f"{shard.name} is a data set, and line-aligned data has to be in text files.")
    return TextFile(shard.path, shard.name, reader.options.encoding, reader.options.like.encoding)


def aligned_records(source: Shard, target: Shard | None, reader: Reader) -> Iterator[Record]:
    """Pairs of lines. An empty line costs its own pair, and never shifts the others."""
    files = [_open(shard, reader) for shard in (source, target) if shard is not None]
    keeps_blank = reader.blank_inputs == "keep"
    # Counted first: a missing line spoils every pair after it, so it is the fault to report.
    counts = [_count(file) for file in files]
    if max(filled for _, filled in counts) > min(total for total, _ in counts):
        mismatch = f"{files[0].name} has {counts[0][0]:,} lines and {files[1].name} has {counts[1][0]:,}."
        if not keeps_blank:
            raise DataError(f"{mismatch} Line-aligned files need the same number.")
        reader.account.warnings.append(f"{mismatch} Predicting goes on without the latter.")
        target, files = None, files[:1]
    translations = _lines(files[1]) if target else repeat("")
    for number, (text, translation) in enumerate(zip(_lines(files[0]), translations, strict=False), 1):
        place = f"{source.name}, line {number}"
        reader.account.blank += not text.strip()
        if max(len(text), len(translation)) > MAX_CELL:
            raise DataError(f"{place}: over {MAX_CELL // 2**20} million characters, the limit for one text.")
        if keeps_blank or (text.strip() and translation.strip()):
            yield Record(
                place, reader.filled(place, {"input": text}), None, (translation,) if translation.strip() else ()
            )
        elif text.strip() or translation.strip():
            reader.bad_row(
                f"{files[bool(text.strip())].name}, line {number}", "it is empty, and its counterpart is not"
            )
    roles = f"aligned with {target.name}" if target else "each line is an input"
    reader.account.files.append(f"{source.name} (plain text, {files[0].encoding}): {roles}")
    for file in files:
        reader.note_encoding(file)
