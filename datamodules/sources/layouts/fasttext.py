"""Reads fastText's format: each line is a text, with its labels as words that begin with `__label__`."""

import re
from collections.abc import Iterator

from datamodules.sources.layouts.base import Layout
from datamodules.sources.table import Row

_LABEL = re.compile(r"(?<!\S)__label__(\S+)")


class FastText(Layout):
    """Applies to the tasks whose target is a label, unless the user has named a column."""

    def recognised(self) -> str | None:
        if self.target is None or not self.target.classes:
            return None
        if any(role.given is not None for role in self.roles):
            return None
        lines = [line.lstrip() for line in self.head.splitlines() if line.strip()]
        labelled_count = sum(line.startswith("__label__") for line in lines)
        return "fastText" if labelled_count >= len(lines) / 2 else None

    def column_choice(self) -> str:
        return "the labels are the words that begin with __label__"

    def rows(self) -> Iterator[Row]:
        for number, line in enumerate(self.file.lines(), 1):
            if line.strip():
                text = _LABEL.sub("", line).strip()
                yield Row(number, {"input": text, "target": _LABEL.findall(line)})
