"""From a file's bytes to its lines: compression, encoding and line ends, in one pass."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from datamodules.errors import DataError
from datamodules.sources.table import MAX_ROW

_CHUNK_BYTES = 2**18
_DECOMPRESSORS: dict[bytes, Callable[[Path], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    # Arrow's reader reports a cut-off frame, where the zstandard package just stops.
    rb"\x28\xb5\x2f\xfd": lambda path: pa.input_stream(str(path), compression="zstd"),
}
ARCHIVE_ERRORS = (EOFError, OSError, zlib.error, lzma.LZMAError)
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
# Accented letters and typographic marks in UTF-8. As Windows-1252 these bytes are not words.
_UTF8_SEQUENCE = re.compile(rb"[\xc2-\xc5\xc8][\x80-\x91\x95-\x9f\xa1-\xbf]|[\xe2-\xef][\x80-\xbf]{2}")
_RUN_OF_HIGH_BYTES = re.compile(rb"[\xc0-\xff]{5}|[\x80-\xff]{8}")


class CutOffError(DataError):
    """A compressed file breaks off, or is damaged. What came before it is sound."""


def open_bytes(path: Path) -> IO[bytes]:
    """Open a file, decompressing it if its first bytes say so."""
    with path.open("rb") as file:
        magic = file.read(10)
    for pattern, opener in _DECOMPRESSORS.items():
        if re.match(pattern, magic):
            return opener(path)
    return path.open("rb")


def _evident_encoding(head: bytes) -> str | None:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 8 and min(even, odd) < max(even, odd) / 8:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


class TextFile:
    """A file's text, in chunks or in lines. Each pass starts from the top.

    A file is UTF-8 until a byte proves otherwise. If all before that byte was ASCII it goes on as
    Windows-1252, which reads ASCII alike, so the guess needs no pass of its own.

    Attributes:
        encoding: As far as the file has been read.
        guessed: Whether `encoding` is a guess that the user should hear of.
    """

    def __init__(self, path: Path, name: str, encoding: str | None = None) -> None:
        self.path = path
        self.name = name
        self._given = encoding
        self.encoding = encoding or "utf-8"
        self.guessed = False

    def _blocks(self) -> Iterator[bytes]:
        with open_bytes(self.path) as file:
            # read1 hands over what was unpacked before a break; read would lose it.
            read = file.read1 if isinstance(file, io.BufferedIOBase) else file.read
            while block := read(_CHUNK_BYTES):
                yield block
        yield b""

    def chunks(self) -> Iterator[str]:
        """The decoded text, without a byte-order mark."""
        decoder = None
        may_be_windows = self._given is None
        line = 1
        try:
            for block in self._blocks():
                first = decoder is None
                if decoder is None:
                    evident = _evident_encoding(block[:4096])
                    may_be_windows &= evident is None
                    self.encoding = self._given or evident or "utf-8"
                    self.guessed |= self._given is None and self.encoding.endswith(("-le", "-be"))
                    decoder = codecs.getincrementaldecoder(self.encoding)()
                try:
                    text = decoder.decode(block, final=not block)
                except UnicodeDecodeError as error:
                    if not may_be_windows or _UTF8_SEQUENCE.search(error.object):
                        raise self._undecodable(error, line) from None
                    self.encoding, self.guessed, block = "windows-1252", True, error.object
                    decoder = codecs.getincrementaldecoder(self.encoding)()
                    text = self._decode_windows(block, line)
                except UnicodeError as error:
                    raise DataError(f"{self.name} is not {self.encoding} text: {error}.") from None
                if self.guessed and self.encoding == "windows-1252":
                    self._check_windows(block, line)
                may_be_windows &= text.isascii()
                if (nul := text.find("\0")) >= 0:
                    raise DataError(
                        f"{self.name}, line {line + text.count(chr(10), 0, nul)}: a NUL byte, so this is not "
                        "text in a format that can be read. If it is text, give --data.encoding."
                    )
                line += text.count("\n") or text.count("\r")
                yield text.removeprefix("\ufeff") if first else text
        except ARCHIVE_ERRORS as error:
            raise CutOffError(
                f"{self.name}, line {line}: the file is cut off or damaged ({error}). Copy it again."
            ) from None

    def _decode_windows(self, block: bytes, line: int) -> str:
        try:
            return block.decode("windows-1252")
        except UnicodeDecodeError as error:
            raise self._undecodable(error, line) from None

    def _check_windows(self, block: bytes, line: int) -> None:
        if odd := _UTF8_SEQUENCE.search(block) or _RUN_OF_HIGH_BYTES.search(block):
            error = UnicodeDecodeError(self.encoding, block, odd.start(), odd.end(), "unlikely")
            raise self._undecodable(error, line)

    def _undecodable(self, error: UnicodeDecodeError, line: int) -> DataError:
        line += error.object.count(b"\n", 0, error.start)
        tried = "UTF-8 or Windows-1252" if self.guessed else self.encoding
        return DataError(
            f"{self.name}, line {line}: byte 0x{error.object[error.start]:02x} is not {tried} text. "
            "Name the encoding with --data.encoding, or save the file as UTF-8."
        )

    def lines(self) -> Iterator[str]:
        """The lines with their ends. Only LF, CRLF and CR end one: U+2028 and its like do not."""
        return split_lines(self.chunks(), self.name)


def split_lines(chunks: Iterable[str], name: str) -> Iterator[str]:
    """Cut text into lines, and refuse one that is longer than `MAX_ROW` before it is all held."""
    unfinished: list[str] = []
    held = count = 0
    for chunk in chunks:
        unfinished.append(chunk)
        held += len(chunk)
        if "\n" in chunk or "\r" in chunk:
            lines = io.StringIO("".join(unfinished), newline="").readlines()
            # A final CR may be the first half of a CRLF.
            unfinished = [] if lines[-1].endswith("\n") else [lines.pop()]
            held = sum(map(len, unfinished))
            count += len(lines)
            yield from lines
        if held > MAX_ROW:
            raise DataError(
                f"{name}, line {count + 1}: longer than {MAX_ROW // 2**20} million characters, "
                "the limit for one line. Split it."
            )
    yield from io.StringIO("".join(unfinished), newline="")
