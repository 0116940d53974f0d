"""One number for each row, as people write it: 3.8, 3,8, 1.250,00 €, 12%. It is cached as it was typed."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

import numpy as np

from datamodules.batch import Example
from datamodules.batching.examples import Examples
from datamodules.errors import DataError
from datamodules.labels.base import CachedSplits, Labels
from datamodules.labels.float_range import require_within_floats
from datamodules.sources.cells import BadRowError, StoredNumber
from datamodules.sources.record import Record
from datamodules.tokens.cache import Stored, Summary
from datamodules.tokens.rows import RowExamples
from datamodules.tokens.split import Split


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    """Return the pattern of a number with these marks. A space or an apostrophe may also separate thousands."""
    whole = rf"([1-9]\d{{0,2}}([{thousands}' ]\d{{3}})+|\d+)"
    return re.compile(rf"[-+]?({whole}(\{decimal}\d*)?|\{decimal}\d+)([eE][-+]?\d+)?")


_CELL = re.compile(
    r"(?P<sign>[-+]?)(?P<currency>[$€£¥₹]?) ?"
    r"(?P<digits>[-+]?[0-9.,][0-9.,' ]*?(?:[eE][-+]?[0-9]+)?)"
    r" ?(?P<unit>[$€£¥₹%]?)"
)
_PATTERNS = {"point": _number_pattern(decimal=".", thousands=","), "comma": _number_pattern(decimal=",", thousands=".")}
"""The spelling of a number, by its decimal mark."""
_TO_PYTHON = {"point": str.maketrans("", "", ",' "), "comma": str.maketrans(",", ".", ".' ")}
"""What turns that spelling into one that `float` reads."""
_TO_ASCII = str.maketrans("\N{MINUS SIGN}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}’", "-  '")
_OUTLIER_DEVIATIONS = 20
"""This many standard deviations from the mean, a target is likelier a code for "unknown" or a slip."""


class NumberHead(Protocol):
    """What these labels ask of a module."""

    target_format: dict[str, Any]
    """The "mean" and "std" that its head's outputs are standardised by, and the "decimal_mark" of its data."""


def _read_cell(cell: str) -> tuple[dict[str, float], str]:
    """Return a cell's value under each decimal mark that it can be read with, and its unit."""
    match = _CELL.fullmatch(cell.strip().translate(_TO_ASCII))
    if match is None:
        return {}, ""
    digits = match["sign"] + match["digits"]
    values = {}
    for mark, pattern in _PATTERNS.items():
        if pattern.fullmatch(digits):
            value = float(digits.translate(_TO_PYTHON[mark]))
            if math.isfinite(value):
                values[mark] = value
    return values, match["currency"] + match["unit"]


def _is_stored_as_number(cell: Any) -> bool:
    if isinstance(cell, list):
        return all(map(_is_stored_as_number, cell))
    return isinstance(cell, StoredNumber) or not isinstance(cell, str)


def _value(cell: str, decimal_mark: str) -> float:
    values, _ = _read_cell(cell)
    return values[decimal_mark]


def _all_values(stored: Stored, decimal_mark: str) -> np.ndarray:
    cells = (cell for batch in stored.batches for cell in batch["targets"].values.to_pylist())
    return np.fromiter((_value(cell, decimal_mark) for cell in cells), float)


def _digits_to_show(values: np.ndarray) -> int:
    """Return how many significant digits tell the values apart, also where they lie close together and far from 0."""
    spread = values.max() - values.min()
    if spread == 0:
        return 15  # A float holds this many without noise.
    shared_digits = math.ceil(math.log10(np.abs(values).max() / spread))
    return min(max(6, shared_digits + 3), 17)


def _shown_marks(summary: Summary) -> list[str]:
    """Return the decimal marks for which some row can be read with that mark alone."""
    return [mark for mark in _PATTERNS if mark in summary.label_places]


class _NumberExamples(RowExamples):
    """A label is standardised, so that half precision can hold it. The reference is the number itself."""

    def __init__(self, stored: Stored, decimal_mark: str, target_format: dict[str, Any]) -> None:
        super().__init__(stored)
        self._decimal_mark = decimal_mark
        self._target_format = target_format

    def take(self, indices: np.ndarray, epoch: int) -> list[Example]:
        examples = super().take(indices, epoch)
        mean = self._target_format.get("mean", 0)
        std = self._target_format.get("std", 1)
        for example in examples:
            value = _value(example.references[0], self._decimal_mark)
            example.references = [repr(value)]
            example.label = (value - mean) / std
        return examples


class NumberLabels(Labels):
    """A new run is standardised by its training data. A model that has a checkpoint keeps the scale stored there.

    A split's `label_places` holds no labels here, but the first row that has each of these traits:

    - "unit €", and likewise for any other unit or none.
    - "point" or "comma": the cell can be read only with that decimal mark.
    - "either point" or "either comma": the cell has that character, and two readings, such as 1.250 has.
    """

    kind = "number"
    windowing = "overlapping"

    def __init__(self, entries: CachedSplits, decimal_mark: str | None) -> None:
        if decimal_mark is not None and decimal_mark not in _PATTERNS:
            raise DataError(f"--data.decimal_mark must be point or comma, not {decimal_mark!r}.")
        self._entries = entries
        self.given_mark = decimal_mark
        self._target_format: dict[str, Any] = {}

    def parse(self, record: Record) -> Record:
        if len(record.targets) > 1:
            raise BadRowError(f"{len(record.targets)} targets where one number is needed")
        cell = record.targets[0]
        values, _ = _read_cell(cell)
        require_within_floats(cell, values.values())
        if not values:
            raise BadRowError(f"the target {cell[:40]!r} is not a number (for classes, use --config classification)")
        return record._replace(targets=(cell.strip(),))

    def count(self, record: Record, summary: Summary) -> None:
        """Note the row if it is the first with its unit, or the first with a spelling that bears on the mark."""
        cell = record.targets[0]
        values, unit = _read_cell(cell)
        traits = [f"unit {unit}"]
        if len(values) == 1:
            traits.extend(values.keys())
        elif len(set(values.values())) > 1 and _is_stored_as_number(record.cell):
            traits.append("point")
        elif len(set(values.values())) > 1:
            traits.append("either comma" if "," in cell else "either point")
        for trait in traits:
            if trait not in summary.label_places:
                summary.label_places[trait] = f"{record.place}: {cell!r}"

    def _decimal_mark(self, summary: Summary) -> str:
        """Return the decimal mark of some rows: as it was given, as they show it, or as the training data had it."""
        places = summary.label_places
        unit_places = [place for trait, place in places.items() if trait.startswith("unit")]
        if len(unit_places) > 1:
            raise DataError(
                f"The targets have different units ({unit_places[0]}; {unit_places[1]}). Write them all alike."
            )
        shown_marks = _shown_marks(summary)
        if len(shown_marks) > 1:
            raise DataError(f"The targets have two decimal marks ({places['point']}; {places['comma']}). Use one.")
        if shown_marks:
            mark = shown_marks[0]
            if self.given_mark and self.given_mark != mark:
                raise DataError(f"{places[mark]} is not a number with --data.decimal_mark {self.given_mark}.")
            return mark
        known_mark = self.given_mark or self._target_format.get("decimal_mark")
        if known_mark is None and "either comma" in places:
            raise DataError(
                f"{places['either comma']} may have decimals or thousands. "
                "Give --data.decimal_mark comma if it has decimals, and else point."
            )
        return known_mark or "point"

    def connect(self, model: Any, stage: str) -> None:
        """Share the head's `target_format`, and fill it from the training data if a new fit finds it empty."""
        head: NumberHead = model.head
        self._target_format = head.target_format
        if stage != "fit" or self._target_format:
            return
        entries = self._entries.filled("train")
        if not entries:
            return
        summary = entries[0].source_summary
        mark = self._decimal_mark(summary)
        has_known_mark = bool(self.given_mark or _shown_marks(summary))
        if not has_known_mark and "either point" in summary.label_places:
            raise DataError(
                f"{summary.label_places['either point']} may have decimals or thousands. "
                "Give --data.decimal_mark point if it has decimals, and else comma."
            )
        values = _all_values(entries[0].kept, mark)
        if values.min() == values.max():
            raise DataError(f"Every training row has the target {values[0]:.15g}. Check --data.target_column.")
        self._target_format.update(mean=float(values.mean()), std=float(values.std()))
        # Whole numbers say nothing about the mark, so a later file must not be read by a guess from them.
        if has_known_mark:
            self._target_format["decimal_mark"] = mark

    def examples(self, stored: Stored) -> Examples:
        return _NumberExamples(stored, self._decimal_mark(stored.summary), self._target_format)

    def _values_of(self, split: Split) -> np.ndarray:
        return _all_values(split.stored[0], self._decimal_mark(split.summary))

    def training_warnings(self, train: Split) -> list[str]:
        return _outlier_warnings(self._values_of(train))

    def lines(self, splits: Mapping[str, Split]) -> Iterator[str]:
        yield "Targets:"
        for name, split in splits.items():
            if name != "predict":
                values = self._values_of(split)
                digits = _digits_to_show(values)
                spread = f"mean {values.mean():,.{digits}g}, standard deviation {values.std():,.6g}"
                yield f"  {name}: from {values.min():,.{digits}g} to {values.max():,.{digits}g}; {spread}"


def _outlier_warnings(values: np.ndarray) -> list[str]:
    """Return a warning if one training target lies very far from all others."""
    if len(values) < 20:
        return []
    farthest = np.abs(values - np.median(values)).argmax()
    others = np.delete(values, farthest)
    distance = abs(values[farthest] - others.mean())
    if others.std() > 0 and distance > _OUTLIER_DEVIATIONS * others.std():
        digits = _digits_to_show(others)
        return [
            f"train has the target {values[farthest]:.15g}, and the others lie from {others.min():.{digits}g} to "
            f"{others.max():.{digits}g}. It will dominate the loss. "
            "If it stands for no target, give it as --data.unlabelled."
        ]
    return []
