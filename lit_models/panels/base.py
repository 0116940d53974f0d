"""What a panel has to say."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

from datamodules.subclasses import subclasses

_LONGEST_NAME = 48


class Marked(str):
    """A cell in which the report marks some parts. Elsewhere it reads `[Paris](LOC)`.

    Attributes:
        parts: Each piece of the text, its label or None, and whether that label is right.
    """

    parts: list[tuple[str, str | None, bool]]

    def __new__(cls, parts: list[tuple[str, str | None, bool]]) -> Self:
        cell = super().__new__(
            cls, "".join(text if label is None else f"[{text}]({label})" for text, label, _ in parts)
        )
        cell.parts = parts
        return cell


def printable(name: str) -> str:
    """A label's name, for a figure."""
    shown = "".join(character if character.isprintable() else "?" for character in name)
    return shown if len(shown) <= _LONGEST_NAME else shown[: _LONGEST_NAME - 1] + "…"


@dataclass
class Table:
    """Rows of text and numbers. One that has a `name` is logged under it, and folded away in the report."""

    title: str
    columns: list[str]
    rows: list[list[Any]]
    name: str | None = None


class Panel:
    """Made from rows of plain values, which a run keeps for each validation."""

    key: ClassVar[str]
    """Where those rows are in `samples/step-N.json`."""
    title: ClassVar[str]
    image: ClassVar[str]
    """The name that its figure is logged under."""
    table_names: ClassVar[tuple[str, ...]] = ()

    def __init__(self, rows: list[list[Any]]) -> None:
        self.rows = rows

    @classmethod
    def stored_in(cls, content: dict[str, Any]) -> list["Panel"]:
        """Build the panels that have rows in the content of a file of samples."""
        by_key = {kind.key: kind for kind in subclasses(Panel) if hasattr(kind, "key")}
        return [kind(content[key]) for key, kind in by_key.items() if content.get(key)]

    @classmethod
    def row(cls, record: dict[str, Any]) -> list[Any]:
        """What to keep of a validation record."""
        raise NotImplementedError

    @classmethod
    def merged(cls, rows: list[list[Any]]) -> list[list[Any]]:
        """Rows in a bounded form that does not depend on their order. It may be merged again."""
        raise NotImplementedError

    def figure(self) -> Any:
        """A matplotlib figure."""
        raise NotImplementedError

    def tables(self) -> list[Table]:
        return []
