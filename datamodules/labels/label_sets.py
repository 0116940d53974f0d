"""Any number of labels for each row: as a list, as one cell with a separator, or as a column of 0 or 1 for each."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from datamodules.batch import Example
from datamodules.batching.examples import Examples
from datamodules.errors import DataError
from datamodules.labels.base import Splits
from datamodules.labels.named import NamedLabels
from datamodules.sources.cells import BadRowError, cell_text
from datamodules.sources.flags import flag
from datamodules.sources.lists import as_list
from datamodules.sources.reader import ReadReport, Record
from datamodules.tokens.cache import Stored, Summary
from datamodules.tokens.rows import RowExamples
from datamodules.tokens.split import Split

_SEPARATORS = "|;,"
_ROWS_TO_INFER_FROM = 1000
_ABSENT = "row(s) lack the field of the labels or have null in it, and are taken to have no label"


def _label(ids: dict[str, int], count: int, example: Example) -> None:
    example.label = np.zeros(count, dtype=np.float32)
    example.label[[ids[name] for name in example.references]] = 1
    example.references = []


def _flagged(cells: dict[str, Any]) -> list[str]:
    for name, cell in cells.items():
        if flag(cell) is None:
            raise BadRowError(
                f"the label column {name!r} holds {cell!r:.40}, not 0 or 1 (--data.target_column lists the columns)"
            )
    return [name for name, cell in cells.items() if flag(cell)]


def _are_flags(items: list[str]) -> bool:
    """A list that repeats 0 or 1, or has them with a point, is a flag for each numbered label."""
    if set(items) <= {"0", "1"} and len(items) == 2 and items[0] == items[1]:
        raise BadRowError(f"[{', '.join(items)}] could be label numbers or flags (write flags as 0.0 and 1.0)")
    return (set(items) <= {"0.0", "1.0"} and len(items) > 1) or (set(items) <= {"0", "1"} and len(items) > 2)


class LabelSets(NamedLabels):
    """An example's label is a 0 or 1 for each name. A parsed record's `cell` says whether its labels were absent."""

    kind, plural = "set", "labels"

    def __init__(self, data: Splits, separator: str | None) -> None:
        if separator == "":
            raise DataError("--data.label_separator is empty. Give the text that stands between two labels.")
        super().__init__(data)
        self.separator = {"space": " ", "comma": ",", "semicolon": ";", "bar": "|"}.get(separator or "", separator)
        self._flags_in_a_row = 0

    def settle(self, records: Iterable[Record], report: ReadReport) -> Iterator[Record]:
        """Split the cells that are text. A bar wins over a semicolon and that over a comma, which names may hold."""
        separator, rest, self._flags_in_a_row = self.separator, iter(records), 0
        head = list(islice(rest, _ROWS_TO_INFER_FROM))
        seen = "".join(each.cell for each in head if isinstance(each.cell, str) and as_list(each.cell) is None)
        for record in chain(head, rest):
            if isinstance(cell := record.cell, str) and as_list(cell) is None:
                separator = separator or next((each for each in _SEPARATORS if each in seen or each in cell), None)
                cell, seen = cell.strip().removeprefix("[").removesuffix("]") if cell[:1] == "[" else cell, ""
                record = record._replace(cell=cell.split(separator) if separator else [cell])
            yield record
        if separator:
            report.files[:] = [f"{line}; labels are split at {separator!r}" for line in report.files]

    def parse(self, record: Record) -> Record:
        if isinstance(record.cell, dict):
            names = _flagged(record.cell)
        else:
            items = as_list(record.cell)
            names = (
                [cell_text(record.cell)] if items is None else self._listed([cell_text(each).strip() for each in items])
            )
        targets = tuple(dict.fromkeys(filter(None, self.cleaned(names, record.place))))
        return record._replace(targets=targets, cell=record.cell is None)

    def _listed(self, items: list[str]) -> list[str]:
        if not _are_flags(items):
            return items
        self._flags_in_a_row = self._flags_in_a_row or len(items)
        if len(items) != self._flags_in_a_row:
            raise BadRowError(f"{len(items)} flags where the rows before it have {self._flags_in_a_row}")
        return [str(at) for at, item in enumerate(items) if flag(item)]

    def count(self, record: Record, summary: Summary) -> None:
        super().count(record, summary)
        if record.cell:
            summary.notes[_ABSENT] += 1

    def examples(self, stored: Stored) -> Examples:
        return RowExamples(stored, partial(_label, self.ids(stored.summary.label_places), len(self.names)))

    def shown(self, example: Example, tokenizer: Any) -> str:
        return ", ".join(self.names[at] for at in np.flatnonzero(example.label)) or "(no label)"

    def warnings(self, train: Split) -> list[str]:
        most = max(np.diff(batch["targets"].offsets).max() for batch in train.stored[0].batches)
        if most > 1 or train.summary.labels.total() < train.summary.rows:
            return super().warnings(train)
        return [
            "Every training row has exactly one label. If its cell holds several, give --data.label_separator; "
            "if not, --config classification fits better.",
            *super().warnings(train),
        ]
