"""The base class of the panels, and the tables that they give."""

import zlib
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from datamodules.subclasses import subclasses

_LONGEST_NAME = 48

Span = tuple[int, int, str]
"""The start, the end and the label of a marked part of a text."""


class MarkedText(str):
    """A table cell in which the report highlights some parts. As a plain string it reads `[Paris](LOC)`.

    Attributes:
        parts: Each piece of the text, its label or None, and whether that label is right.
    """

    parts: list[tuple[str, str | None, bool]]

    def __new__(cls, parts: list[tuple[str, str | None, bool]]) -> Self:
        pieces = [text if label is None else f"[{text}]({label})" for text, label, _ in parts]
        cell = super().__new__(cls, "".join(pieces))
        cell.parts = parts
        return cell


def marked_parts(text: str, spans: list[Span], right: set[Span], excerpt: slice) -> list[list[Any]]:
    """Cut an excerpt of the text at its spans, into the parts that `MarkedText` takes."""
    opening = "…" if excerpt.start > 0 else ""
    closing = "…" if excerpt.stop < len(text) else ""
    parts: list[list[Any]] = [[opening, None, True]]
    position = excerpt.start
    for span in spans:
        start, end, label = span
        if end > excerpt.start and start < excerpt.stop:
            parts.append([text[position:start], None, True])
            parts.append([text[start:end], label, span in right])
            position = end
    parts.append([text[position : excerpt.stop] + closing, None, True])
    return parts


def printable(name: str) -> str:
    """Return a label's name as a figure can show it: without control characters, and not too long."""
    name = "".join(character if character.isprintable() else "?" for character in name)
    if len(name) > _LONGEST_NAME:
        return name[: _LONGEST_NAME - 1] + "…"
    return name


def sampling_key(index: int) -> int:
    """Hash an example's index. The examples with the lowest hashes are a random sample that is the same each time."""
    return zlib.crc32(index.to_bytes(8))


@dataclass
class Table:
    """Rows of text and numbers. A table that has a `name` is logged under it, and is folded away in the report."""

    title: str
    columns: list[str]
    rows: list[list[Any]]
    name: str | None = None


class Panel:
    """A figure and some tables about one validation. They are made from rows of plain values, which the run stores."""

    key: ClassVar[str]
    """The key of the panel's rows in `samples/step-N.json`."""
    title: ClassVar[str]
    image: ClassVar[str]
    """The name that the figure is logged under."""
    table_names: ClassVar[tuple[str, ...]] = ()
    """The names that the tables are logged under."""

    def __init__(self, rows: list[list[Any]]) -> None:
        self.rows = rows

    @classmethod
    def stored_in(cls, content: dict[str, Any]) -> list["Panel"]:
        """Build the panels that have rows in the content of a file of samples."""
        classes = {panel_class.key: panel_class for panel_class in subclasses(Panel) if hasattr(panel_class, "key")}
        return [panel_class(content[key]) for key, panel_class in classes.items() if content.get(key)]

    @classmethod
    def row(cls, record: dict[str, Any]) -> list[Any]:
        """Return what the panel keeps of one validation record."""
        raise NotImplementedError

    @classmethod
    def merged(cls, rows: list[list[Any]]) -> list[list[Any]]:
        """Condense rows to a bounded number, whatever their order. The result may be merged again with more rows."""
        raise NotImplementedError

    def figure(self) -> Any:
        """Draw a matplotlib figure."""
        raise NotImplementedError

    def tables(self) -> list[Table]:
        return []
