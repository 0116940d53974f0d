"""Reads Alpaca's instructions, each with an input that may be empty. Dolly calls that input its context."""

from typing import Any, ClassVar

from datamodules.sources.cells import cell_text
from datamodules.sources.layouts.base import RecordLayout

_JOINED_COLUMN = "instruction and input"
_FIELDS = ("instruction", "input", "context")


class Alpaca(RecordLayout):
    """Joins the instruction and the input with an empty line. The input comes last, so truncation takes from it."""

    columns: ClassVar[dict[str, str]] = {"input": _JOINED_COLUMN}

    def recognised(self) -> str | None:
        if "instruction" not in self.names:
            return None
        input_role = self.roles[0]
        if input_role.given is not None or any(input_role.is_told(name) for name in self.names):
            return None
        # Alpaca's "text" is a whole prompt, built of the other fields.
        layout_fields = {"instruction", "input", "text"} if "input" in self.names else {"instruction", "context"}
        if input_role.answers_to_any(self.names.keys() - layout_fields):
            return None
        return "Alpaca"

    def records(self, cells: dict[str, Any]) -> list[dict[str, Any]]:
        keys = [self.names.get(field, field) for field in _FIELDS]
        texts = [cell_text(cells.get(key)) for key in keys]
        record = {_JOINED_COLUMN: "\n\n".join(text for text in texts if text.strip())}
        for key, cell in cells.items():
            if key not in keys and key != "text":
                record[key] = cell
        return [record]
