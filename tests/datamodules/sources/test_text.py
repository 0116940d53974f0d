import bz2
import gzip
import json
import lzma

import pytest

from datamodules import DataError
from datamodules.sources import text
from datamodules.sources.text import MAX_ROW
from tests.datamodules.sources.reading import HEADER, read, rows_of, table, zstd
from tests.support import slow


def test_unicode_line_separators_stay_inside_their_row():
    rows = [("one\u2028two", "a\u2029b"), ("three\r\nfour", "c\x85d"), ("five\x0bsix", "e\x0cf")]
    assert rows_of(table([HEADER, *rows], lineterminator="\r\n").encode("utf-8-sig")) == rows


def test_a_guessed_encoding_is_announced_however_late_it_shows():
    content = table([HEADER, *[("plain " * 100, "x")] * 1000, ("café", "€")]).encode("cp1252")
    rows, account = read(content)
    assert rows[-1] == ("café", "€")
    assert "windows-1252" in account.warnings[0]
    assert not read(content, encoding="cp1252")[1].warnings


@pytest.mark.parametrize("compress", [gzip.compress, *map(slow, (bz2.compress, lzma.compress, zstd))])
def test_a_cut_off_archive_is_an_error(compress):
    rows = [(f"question {n * 7919 % 100_003}", str(n)) for n in range(100_000)]
    cut = compress(table([HEADER, *rows]).encode())[:-200]
    with pytest.raises(DataError, match=r"data.csv, line \d+: the file is cut off"):
        read(cut)
    kept, account = read(cut, skip_bad_rows=True)
    assert kept == rows[: len(kept)] != []
    assert "left out" in account.warnings[0]


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress, zstd])
def test_a_damaged_archive_is_an_error(compress):
    packed = compress(table([HEADER, *((f"Question {n}?", n) for n in range(500))]).encode())
    with pytest.raises(DataError):
        read(packed[:40] + b"\xff" * 20 + packed[60:])


def test_the_rows_before_the_break_of_a_small_archive_can_be_kept():
    lines = "".join(json.dumps({"question": f"Question {n}?", "answer": n}) + "\n" for n in range(1000))
    rows, account = read(gzip.compress(lines.encode())[:-500], name="data.jsonl.gz", skip_bad_rows=True)
    assert 500 < len(rows) < 1000 and rows[0] == ("Question 0?", "0") and account.skipped


@pytest.mark.parametrize(
    ("opening", "filling"),
    [(b"", b"x"), slow(b'[{"question": "', b"x"), slow(b'[{"question": "a", "answer": "b"},', b" ")],
)
def test_an_endless_line_is_refused_long_before_its_end(opening, filling, monkeypatch):
    sizes, original = [], text.TextFile._check
    monkeypatch.setattr(
        text.TextFile, "_check", lambda file, part, line: sizes.append(len(part)) or original(file, part, line)
    )
    with pytest.raises(DataError, match="32 million"):
        read(gzip.compress(opening) + gzip.compress(filling * 2**24) * 600)
    assert sum(sizes) < 4 * MAX_ROW
