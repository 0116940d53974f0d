"""Makes a record of text from the cells of one row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from datamodules.encoding.template import Template
from datamodules.errors import DataError
from datamodules.sources.answers import AnswerCells
from datamodules.sources.cells import BadRowError, EmptyLabelError, cell_text, running_text
from datamodules.sources.groups import passage_field
from datamodules.sources.lists import as_list
from datamodules.sources.record import ReadReport, Record
from datamodules.sources.roles import Role


def _join_words(cells: list[Any]) -> tuple[str, list[tuple[int, int]]]:
    """Join words with spaces. Return the text, and where each word begins and ends in it."""
    words = [cell_text(cell) for cell in cells]
    if " " in words and all(len(word) == 1 for word in words):  # These are a text's characters, spaces and all.
        return "".join(words), [(start, start + 1) for start in range(len(words))]
    spans = []
    start = 0
    for word in words:
        end = start + len(word)
        spans.append((start, end))
        start = end + 1
    return " ".join(words), spans


@dataclass
class RecordMaker:
    """Turns the cells of a row, given by role, into its input and its targets.

    Attributes:
        roles: The columns that the task needs. With a template, the first ones are its fields.
        template: The template that builds the input, if there is one.
        blank_inputs: What a row without input is: a "bad" row, one to "skip", or one to "keep".
        report: Counts the blank inputs, and the empty fields of the template.
    """

    roles: Sequence[Role]
    template: Template | None
    blank_inputs: str
    report: ReadReport

    def record(self, place: str, cells: dict[str, Any]) -> Record | None:
        """Make the record of a row, given its cells by role. Return None for a blank row that is skipped."""
        input_cell = cells["input"]
        if isinstance(input_cell, list) and self._are_token_ids(input_cell):
            return Record(place, [cell_text(token_id) for token_id in input_cell])

        target_kind = self.roles[-1].holds
        words = as_list(input_cell) if target_kind == "tags" else None
        if words is None:
            text = self.input_text(place, cells)
            word_spans = None
        else:
            text, word_spans = _join_words(words)
        pair = cell_text(cells["pair"]) if "pair" in cells else None

        if not text.strip():
            if self.blank_inputs == "bad":
                raise BadRowError("the input is empty")
            self.report.blank += 1
            if self.blank_inputs == "skip":
                return None
        if pair is not None and not pair.strip() and self.blank_inputs == "bad":
            raise BadRowError("the pair is empty")

        if target_kind == "answers":
            return Record(place, text, pair, cell=AnswerCells(cells.get("target"), cells.get("start")))
        if target_kind != "text":
            return Record(place, text, pair, cell=cells.get("target"), words=word_spans)
        if "target" not in cells:
            return Record(place, text, pair)
        return Record(place, text, pair, self._targets(cells["target"]), cell=cells["target"])

    def input_text(self, place: str, cells: dict[str, Any]) -> str:
        """Return the input of a row, given its cells by role. If there is a template, this fills it."""
        if self.template is None:
            return running_text(cells["input"])
        fields = self.template.fields
        field_roles = self.roles[: len(fields)]
        if any(role.name not in cells for role in field_roles):
            raise DataError(f"{place} has one text, and --data.input_template needs {', '.join(fields)}.")
        texts = {}
        for name, role in zip(fields, field_roles, strict=False):
            texts[name] = running_text(cells[role.name], allow_words=True)
        filled_text = self.template.fill(texts)
        if filled_text:
            for name, text in texts.items():
                if not text.strip():
                    self.report.empty_fields[name] = self.report.empty_fields.get(name, 0) + 1
        return filled_text

    def passage_role(self) -> str | None:
        """Return the name of the role that holds a passage, if the template has one."""
        fields = self.template.fields if self.template else []
        passage = passage_field(fields)
        return None if passage is None else self.roles[fields.index(passage)].name

    def _are_token_ids(self, cell: list[Any]) -> bool:
        """Return whether a list is to be taken for token ids. Only a corpus, whose blank rows are skipped, has them."""
        if self.blank_inputs != "skip" or self.template is not None:
            return False
        return not any(isinstance(item, str) and " " in item for item in cell)

    def _targets(self, cell: Any) -> tuple[str, ...]:
        """Return the texts of a target's cell, which holds one or a list of them."""
        if not isinstance(cell, list):
            texts = [cell_text(cell)]
        elif not cell and self.roles[-1].unanswerable and self.template:
            return ("",)
        else:
            texts = [cell_text(item) for item in cell]
        targets = [text for text in texts if text.strip()]
        if not targets and self.blank_inputs == "bad":
            if self.roles[-1].classes:
                raise EmptyLabelError("the label is empty")
            raise BadRowError("the target is empty")
        return tuple(targets)
