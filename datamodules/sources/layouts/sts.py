"""Reads the STS Benchmark as it was published: a genre, a file, a year, a number, the score and two sentences."""

import re
from collections.abc import Iterator

from datamodules.sources.layouts.base import Layout
from datamodules.sources.table import Row

_START_OF_A_LINE = re.compile(r"main-[a-z]+\t[^\t]+\t\d{4}\w*\t\d+\t[\d.]+\t", re.IGNORECASE)
_COLUMNS = ("genre", "file", "year", "id", "score", "sentence1", "sentence2")


class Sts(Layout):
    """Reads a file without a header or quoting. Some lines end in two more cells, which credit the sentences."""

    def recognised(self) -> str | None:
        return "STS Benchmark" if _START_OF_A_LINE.match(self.head.lstrip()) else None

    def rows(self) -> Iterator[Row]:
        for number, line in enumerate(self.file.lines(), 1):
            cells = line.rstrip("\r\n").split("\t")
            if len(cells) >= len(_COLUMNS):
                yield Row(number, dict(zip(_COLUMNS, cells, strict=False)))
            elif line.strip():
                yield Row(number, [], f"{len(cells)} cell(s) where the table has {len(_COLUMNS)}")
