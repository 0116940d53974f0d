"""TMX, the format of translation memories."""

import re
from collections.abc import Iterator
from itertools import chain
from xml.parsers import expat

from datamodules.errors import DataError
from datamodules.sources.layouts.base import Layout
from datamodules.sources.table import MAX_ROW, Row

_MARKUP = {"bpt", "ept", "it", "ph", "ut"}  # These hold codes of the document's own format.


class _Units:
    """Collects rows from a parser's events."""

    def __init__(self) -> None:
        self.parser = expat.ParserCreate()
        self.parser.StartElementHandler, self.parser.EndElementHandler = self._start, self._end
        self.parser.CharacterDataHandler = self._text
        self.done: list[Row] = []
        self._open: list[str] = []
        self._line, self._language, self._segments = 0, "", dict[str, list[str]]()
        self._fault: str | None = None

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self._open.append(tag)
        if tag == "tu":
            self._line, self._segments, self._fault = self.parser.CurrentLineNumber, {}, None
        elif tag == "tuv":
            self._language = attributes.get("xml:lang") or attributes.get("lang", "")
            if self._language in self._segments:
                self._fault = f"the unit has two segments in {self._language}"

    def _text(self, text: str) -> None:
        if "seg" in self._open and _MARKUP.isdisjoint(self._open):
            self._segments.setdefault(self._language, []).append(text)

    def _end(self, tag: str) -> None:
        self._open.pop()
        if tag == "tu":
            cells = {language: "".join(texts).strip() for language, texts in self._segments.items()}
            self.done.append(Row(self._line, cells, self._fault))


class Tmx(Layout):
    """A row for each unit, with a column for each language."""

    def recognised(self) -> str | None:
        return "TMX" if self.head.lstrip().startswith("<") and re.search(r"<tmx[\s>]", self.head[:4096]) else None

    def rows(self) -> Iterator[Row]:
        units, read = _Units(), 0
        for chunk in chain(self.file.chunks(), [None]):
            try:
                units.parser.Parse(chunk or "", chunk is None)
            except expat.ExpatError as error:
                fault = f"line {error.lineno}: broken XML ({expat.ErrorString(error.code)})"
                raise DataError(f"{self.file.name}, {fault}. Mend the file.") from None
            if (read := 0 if units.done else read + len(chunk or "")) > MAX_ROW:
                raise DataError(
                    f"{self.file.name} has a unit of over {MAX_ROW // 2**20} million characters, the limit."
                )
            yield from units.done
            units.done = []
