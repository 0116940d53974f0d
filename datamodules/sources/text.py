"""From a file's bytes to its lines. xopen unpacks it, and chardet names its encoding."""

import codecs
import io
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO

import chardet
from xopen import xopen

from datamodules.errors import DataError
from datamodules.sources.table import MAX_ROW

_CHUNK = 2**16
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
# What UTF-8, and the code pages of other alphabets, look like when they are read as Windows-1252.
_MOJIBAKE = re.compile(
    rb"[\xc2-\xc5\xc8][\x80-\x91\x95-\x9f\xa1-\xbf]|[\xe2-\xef][\x80-\xbf]{2}|[\xc0-\xff]{5}|[\x80-\xff]{8}"
)

codecs.register_error("nul", lambda error: ("\0", error.end))


class CutOffError(DataError):
    """A compressed file breaks off, or is damaged. What came before it is sound."""


def open_bytes(path: Path) -> IO[bytes]:
    """Open a file, compressed or not. It is given as a descriptor, so that its content decides and not its suffix."""
    return xopen(io.FileIO(os.open(path, os.O_RDONLY)), "rb", threads=0)


def _sample(path: Path) -> bytes:
    """The first part that is not plain ASCII, which tells nothing."""
    with suppress(Exception), open_bytes(path) as file:
        for block in iter(partial(file.read, _CHUNK), b""):
            if not block.isascii() or 0 in block:
                return block + file.read(16)
    return b""


class TextFile:
    """A file's text. Each pass starts from the top. The user should hear of an `encoding` that is `guessed`.

    A file that does not show itself to be Unicode is taken to have the `expected` encoding, if there is one.
    """

    def __init__(self, path: Path, name: str, encoding: str | None = None, expected: str | None = None) -> None:
        self.path = path
        self.name = name
        found = encoding or chardet.detect(_sample(path), include_encodings=_ENCODINGS)["encoding"] or "utf-8"
        self.encoding = found.lower().removesuffix("-sig")
        self.guessed = encoding is None and self.encoding not in ("utf-8", "utf-16", "utf-32")
        if self.guessed and expected and not codecs.lookup(expected).name.startswith(("utf", "ascii")):
            self.encoding = expected

    def _read(self, how: Callable[[io.TextIOWrapper], str]) -> Iterator[str]:
        line = 1
        try:
            with io.TextIOWrapper(open_bytes(self.path), self.encoding, errors="nul", newline="") as file:
                text = how(file).removeprefix("\ufeff")
                while text:
                    self._check(text, line)
                    line += text.count("\n") or text.count("\r")
                    yield text
                    text = how(file)
        except UnicodeError as error:
            raise DataError(f"{self.name} is not {self.encoding} text: {error}.") from None
        except DataError:
            raise
        except Exception as error:  # Each decompressor raises its own.
            raise CutOffError(
                f"{self.name}, line {line}: the file is cut off or damaged ({error}). Copy it again."
            ) from None

    def _check(self, text: str, line: int) -> None:
        garbled = _MOJIBAKE.search(text.encode("cp1252")) if self.guessed and "1252" in self.encoding else None
        if (at := garbled.start() if garbled else text.find("\0")) >= 0:
            raise DataError(
                f"{self.name}, line {line + text.count(chr(10), 0, at)}: this is not {self.encoding} text. "
                "Name the encoding with --data.encoding, or save the file as UTF-8."
            )
        if len(text) > MAX_ROW:
            raise DataError(
                f"{self.name}, line {line}: longer than {MAX_ROW // 2**20} million characters, "
                "the limit for one line. Split it."
            )

    def chunks(self) -> Iterator[str]:
        """The decoded text, without a byte-order mark."""
        return self._read(lambda file: file.read(_CHUNK))

    def lines(self, longest: int = MAX_ROW + 2) -> Iterator[str]:
        """The lines with their ends. Only LF, CRLF and CR end one: U+2028 and its like do not."""
        return self._read(lambda file: file.readline(longest))
