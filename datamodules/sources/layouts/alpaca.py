"""Alpaca's instructions, each with an input that may be empty. Dolly calls that its context."""

from typing import Any, ClassVar

from datamodules.sources.cells import cell_text
from datamodules.sources.layouts.base import RecordLayout

_JOINED = "instruction and input"


class Alpaca(RecordLayout):
    """The input follows the instruction after an empty line, so it is what a cut takes from."""

    columns: ClassVar[dict[str, str]] = {"input": _JOINED}

    def recognised(self) -> str | None:
        source = self.roles[0]
        own = {"input", "text"} if "input" in self.names else {"context"}  # Its "text" is a whole prompt.
        chosen = source.given is not None or any(map(source.is_told, self.names))
        has_other = any(map(source.answers_to, self.names.keys() - own - {"instruction"}))
        return "Alpaca" if "instruction" in self.names and not chosen and not has_other else None

    def records(self, cells: dict[str, Any]) -> list[dict[str, Any]]:
        keys = [self.names.get(name, name) for name in ("instruction", "input", "context")]
        others = {key: cell for key, cell in cells.items() if key not in (*keys, "text")}
        return [{_JOINED: "\n\n".join(text for key in keys if (text := cell_text(cells.get(key))).strip())} | others]
