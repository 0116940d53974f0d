"""fastText: each line is a text, with its labels as words that begin with `__label__`."""

import re
from collections.abc import Iterator

from datamodules.sources.layouts.base import Layout
from datamodules.sources.table import Row

_LABEL = re.compile(r"(?<!\S)__label__(\S+)")


class FastText(Layout):
    """For the tasks whose target is a label."""

    def recognised(self) -> str | None:
        if not (self.target and self.target.classes) or any(role.given is not None for role in self.roles):
            return None
        lines = [line.lstrip() for line in self.head.splitlines() if line.strip()]
        return "fastText" if 2 * sum(line.startswith("__label__") for line in lines) >= len(lines) else None

    def placed(self) -> str:
        return "the labels are the words that begin with __label__"

    def rows(self) -> Iterator[Row]:
        for number, line in enumerate(self.file.lines(), 1):
            if line.strip():
                yield Row(number, {"input": _LABEL.sub("", line).strip(), "target": _LABEL.findall(line)})
