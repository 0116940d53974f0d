"""Any number of labels for each row: as a list, as one cell with a separator, or as a column of 0 or 1 for each."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from datamodules.batch import Example
from datamodules.batching.examples import Examples
from datamodules.errors import DataError
from datamodules.labels.base import CachedSplits
from datamodules.labels.class_checks import require_no_mark_for_none, require_no_other_separator, require_no_shares
from datamodules.labels.listed import ListedLabels
from datamodules.labels.named import NamedLabels
from datamodules.sources.cells import BadRowError, cell_preview, cell_text
from datamodules.sources.flags import flag
from datamodules.sources.lists import as_list
from datamodules.sources.record import ReadReport, Record
from datamodules.tokens.cache import Stored, Summary
from datamodules.tokens.columns import longest_list
from datamodules.tokens.rows import RowExamples
from datamodules.tokens.split import Split

_SEPARATORS = "|;,"
"""In the order of preference. The comma is last, because a name may have one of its own."""
_NAMED_SEPARATORS = {"space": " ", "comma": ",", "semicolon": ";", "bar": "|"}
_WRITTEN_FLAGS = {"0", "1", "0.0", "1.0", "false", "true"}
_ROWS_TO_INFER_FROM = 1000
_ABSENT = (
    "row(s) have nothing in the field of the labels, so no label applies to them "
    "(if they are not labelled yet, give --data.unlabelled '[null]')"
)


def _set_label(ids: dict[str, int], label_count: int, example: Example) -> None:
    example.label = np.zeros(label_count, dtype=np.float32)
    example.label[[ids[name] for name in example.references]] = 1
    example.references = []


def _is_plain_text(cell: Any) -> bool:
    """Return whether a cell is text that does not spell a list."""
    return isinstance(cell, str) and as_list(cell) is None


def _separator_in(text: str) -> str | None:
    for separator in _SEPARATORS:
        if separator in text:
            return separator
    return None


def _parts_on_both_sides(split_cells: list[list[str]]) -> set[str]:
    """Return the parts that begin one cell and come later in another. The halves of a name keep their sides."""
    first_parts = {parts[0] for parts in split_cells}
    later_parts = {part for parts in split_cells for part in parts[1:]}
    return first_parts & later_parts


def _is_split_at_hashes(cells: list[str], tools_separator: str | None) -> bool:
    """Return whether `#` stands between labels, as doccano writes them. In `C#` and `FOOD#PRICE` it does not."""
    distinct_cells = {cell.strip() for cell in cells}
    split_cells = [cell.split("#") for cell in distinct_cells if re.fullmatch(r"[^#]*[^#\s](#[^#\s][^#]*)+", cell)]
    known_labels = set(distinct_cells)
    if split_cells and _separator_in("".join(distinct_cells)) is None:
        if tools_separator == "#":
            return True
        known_labels |= _parts_on_both_sides(split_cells)
    with_known_part = [parts for parts in split_cells if known_labels.intersection(parts)]
    return len(with_known_part) > len(split_cells) / 2


def _split(text: str, separator: str | None) -> list[str]:
    if separator == "#":  # One that ends a label, as in C#, is part of it.
        return re.split("#(?!#|$)", text)
    return text.split(separator) if separator else [text]


def _flag_count(cells: list[Any]) -> int | None:
    """Return how long the rows' lists are, if they are all as long and hold only flags."""
    lists = [items for items in map(as_list, cells) if items is not None]
    lengths = {len(items) for items in lists}
    if len(lengths) != 1 or len(lists[0]) < 2:
        return None
    texts = {cell_preview(item).lower() for items in lists for item in items}
    return lengths.pop() if texts <= _WRITTEN_FLAGS else None


def _flagged_columns(cells: dict[str, Any]) -> list[str]:
    """Return the names of the label columns in which a row has a 1."""
    names = []
    for name, cell in cells.items():
        is_set = flag(cell)
        if is_set is None:
            raise BadRowError(
                f"the label column {name!r} holds {cell!r:.40}, not 0 or 1 (--data.target_column lists the columns)"
            )
        if is_set:
            names.append(name)
    return names


def _are_flags(items: list[str]) -> bool:
    """Return whether a list has a flag for each numbered label, rather than the numbers of some labels.

    It has flags if it repeats 0 or 1, or writes them with a point or as true and false.
    """
    distinct = set(items)
    if distinct <= {"0", "1"}:
        if len(items) == 2 and items[0] == items[1]:
            raise BadRowError(f"[{', '.join(items)}] could be label numbers or flags (write flags as 0.0 and 1.0)")
        return len(items) > 2
    return distinct <= _WRITTEN_FLAGS - {"0", "1"} and len(items) > 1


class LabelSets(NamedLabels):
    """An example's label is a 0 or 1 for each name. A parsed record's `cell` says whether its labels were absent."""

    kind = "set"
    windowing = "overlapping"
    noun = "label"

    def __init__(self, entries: CachedSplits, listed_labels: ListedLabels, separator: str | None) -> None:
        if separator == "":
            raise DataError("--data.label_separator is empty. Give the text that stands between two labels.")
        super().__init__(entries, listed_labels)
        self.separator = None if separator is None else _NAMED_SEPARATORS.get(separator, separator)
        self._flags_per_row: int | None = None

    def order_names(self, summary: Summary, declared: Sequence[str]) -> list[str]:
        """Allow a single label, if some rows lack it."""
        if not declared:
            require_no_shares(summary.labels, summary.label_places)
            require_no_mark_for_none(summary.labels, summary.label_places)
        if not declared and self.separator is None and summary.labels.total() <= summary.rows:
            require_no_other_separator(summary.labels, summary.label_places)
        if not declared and len(summary.labels) == 1 and summary.labels.total() < summary.rows:
            return list(summary.labels)
        return super().order_names(summary, declared)

    def preprocess(self, records: Iterable[Record], report: ReadReport) -> Iterator[Record]:
        """Split the cells that are plain text into lists.

        Unless the separator is given, it is inferred from the first rows, or else from the first later row with one.
        """
        remaining = iter(records)
        first_records = list(islice(remaining, _ROWS_TO_INFER_FROM))
        self._flags_per_row = _flag_count([record.cell for record in first_records])
        first_cells = [record.cell for record in first_records if _is_plain_text(record.cell)]
        has_hashes = _is_split_at_hashes(first_cells, report.label_separator)
        separator = self.separator or ("#" if has_hashes else _separator_in("".join(first_cells)))
        for record in chain(first_records, remaining):
            if isinstance(record.cell, str) and not record.cell.strip():
                record = record._replace(cell=None)
            elif _is_plain_text(record.cell):
                text = record.cell
                separator = separator or _separator_in(text)
                if text.startswith(("[", "{")):  # PostgreSQL writes an array as {a,b}.
                    text = text.strip()[1:].removesuffix("]").removesuffix("}")
                record = record._replace(cell=_split(text, separator))
            yield record
        if separator:
            report.files[:] = [f"{line}; labels are split at {separator!r}" for line in report.files]

    def parse(self, record: Record) -> Record:
        names = self.clean(self._names_in(record.cell), record.place)
        distinct_names = dict.fromkeys(filter(None, names))
        return record._replace(targets=tuple(distinct_names), cell=record.cell is None)

    def _names_in(self, cell: Any) -> list[str]:
        if isinstance(cell, dict):
            return _flagged_columns(cell)
        items = as_list(cell)
        if items is None:
            return [cell_text(cell)]
        texts = [cell_text(item).strip() for item in items]
        is_like_other_rows = len(texts) == self._flags_per_row and set(texts) <= _WRITTEN_FLAGS
        return self._flagged_numbers(texts) if is_like_other_rows or _are_flags(texts) else texts

    def _flagged_numbers(self, flags: list[str]) -> list[str]:
        """Return the numbers of the labels whose flag is set. All rows of a source need equally many flags."""
        if self._flags_per_row is None:
            self._flags_per_row = len(flags)
        if len(flags) != self._flags_per_row:
            raise BadRowError(f"{len(flags)} flags where the rows before it have {self._flags_per_row}")
        return [str(number) for number, text in enumerate(flags) if flag(text)]

    def count(self, record: Record, summary: Summary) -> None:
        super().count(record, summary)
        if record.cell:
            summary.note(_ABSENT)

    def examples(self, stored: Stored) -> Examples:
        places = stored.summary.label_places
        return RowExamples(stored, set_label=partial(_set_label, self.ids(places), len(self.names_for(places))))

    def shown(self, example: Example, tokenizer: Any) -> str:
        return ", ".join(self.names[index] for index in np.flatnonzero(example.label)) or "(no label)"

    def training_warnings(self, train: Split) -> list[str]:
        warnings = super().training_warnings(train)
        max_labels = max(longest_list(batch["targets"]) for batch in train.stored[0].batches)
        if max_labels > 1 or train.summary.labels.total() < train.summary.rows:
            return warnings
        return [
            "Every training row has exactly one label. If its cell holds several, give --data.label_separator; "
            "if not, --config classification fits better.",
            *warnings,
        ]
