"""One number for each row, as people write it: 3.8, 3,8, 1.250,00 €, 12%. It is cached as it was typed."""

import math
import re
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from datamodules.batch import Example
from datamodules.batching.examples import Examples
from datamodules.errors import DataError
from datamodules.labels.base import Labels, Splits
from datamodules.sources.cells import BadRowError
from datamodules.sources.reader import Record
from datamodules.tokens.cache import Stored, Summary
from datamodules.tokens.rows import RowExamples
from datamodules.tokens.split import Split

_CELL = re.compile(r"([-+]?)([$€£¥₹]?) ?([-+]?[0-9.,][0-9.,' ]*?(?:[eE][-+]?[0-9]+)?) ?([$€£¥₹%]?)")
_SPELLINGS = {
    mark: re.compile(rf"[-+]?(([1-9]\d{{0,2}}([{group}' ]\d{{3}})+|\d+)(\{point}\d*)?|\{point}\d+)([eE][-+]?\d+)?")
    for mark, point, group in (("point", ".", ","), ("comma", ",", "."))
}
_PLAIN = {"point": str.maketrans("", "", ",' "), "comma": str.maketrans(",", ".", ".' ")}
_TWINS = str.maketrans("\N{MINUS SIGN}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}’", "-  '")
_FAR = 20
"""Standard deviations from the mean, at which a target is likelier a mark for "unknown" or a slip."""


class NumberModel(Protocol):
    """What these labels ask of a module."""

    target_format: dict[str, Any]
    """The "mean" and "std" that its head's outputs are standardised by, and the "decimal_mark" of its data."""


def _readings(cell: str) -> tuple[dict[str, float], str]:
    """A cell's value by each decimal mark that it can be read with, and its unit."""
    if not (parts := _CELL.fullmatch(cell.strip().translate(_TWINS))):
        return {}, ""
    digits = parts[1] + parts[3]
    values = {mark: float(digits.translate(_PLAIN[mark])) for mark in _PLAIN if _SPELLINGS[mark].fullmatch(digits)}
    return {mark: value for mark, value in values.items() if math.isfinite(value)}, parts[2] + parts[4]


def _values(stored: Stored, mark: str) -> np.ndarray:
    cells = (cell for batch in stored.batches for cell in batch["targets"].values.to_pylist())
    return np.fromiter((_readings(cell)[0][mark] for cell in cells), float)


class _Numbers(RowExamples):
    """A label is standardised, so that half precision can hold it. The reference is the number itself."""

    def __init__(self, stored: Stored, mark: str, target_format: dict[str, Any]) -> None:
        super().__init__(stored)
        self.mark, self._format = mark, target_format

    def __reduce__(self) -> tuple[object, ...]:
        return _Numbers, (self._stored, self.mark, self._format)

    def take(self, indices: np.ndarray, epoch: int) -> list[Example]:
        examples = super().take(indices, epoch)
        for example in examples:
            value = _readings(example.references[0])[0][self.mark]
            example.references = [repr(value)]
            example.label = (value - self._format.get("mean", 0)) / self._format.get("std", 1)
        return examples


class NumberLabels(Labels):
    """A new run is standardised by its training data. Whatever has a checkpoint keeps that one's scale."""

    kind = "number"

    def __init__(self, data: Splits, decimal_mark: str | None) -> None:
        if decimal_mark not in (None, *_SPELLINGS):
            raise DataError(f"--data.decimal_mark must be point or comma, not {decimal_mark!r}.")
        self._data = data
        self.given_mark = decimal_mark
        self._format: dict[str, Any] = {}

    def parse(self, record: Record) -> Record:
        if len(record.targets) > 1:
            raise BadRowError(f"{len(record.targets)} targets where one number is needed")
        if not _readings(cell := record.targets[0])[0]:
            raise BadRowError(f"the target {cell[:40]!r} is not a number (for classes, use --config classification)")
        return record._replace(targets=(cell.strip(),))

    def count(self, record: Record, summary: Summary) -> None:
        """Note the first row with each unit, and the first of each spelling that bears on the decimal mark."""
        values, unit = _readings(cell := record.targets[0])
        doubtful = "either " + ("comma" if "," in cell else "point")
        spelling = next(iter(values)) if len(values) == 1 else doubtful * (len(set(values.values())) > 1)
        for trait in filter(None, (f"unit {unit}", spelling)):
            summary.label_places.setdefault(trait, f"{record.place}: {cell!r}")

    def _mark(self, summary: Summary) -> str:
        """The decimal mark of some rows: as given, as they show, or else as the training data had it."""
        places = summary.label_places
        if len(units := [place for trait, place in places.items() if trait.startswith("unit")]) > 1:
            raise DataError(f"The targets have different units ({units[0]}; {units[1]}). Write them all alike.")
        shown = [mark for mark in _SPELLINGS if mark in places]
        if len(shown) > 1:
            raise DataError(f"The targets have two decimal marks ({places['point']}; {places['comma']}). Use one.")
        if self.given_mark and shown and shown != [self.given_mark]:
            raise DataError(f"{places[shown[0]]} is not a number with --data.decimal_mark {self.given_mark}.")
        mark = self.given_mark or next(iter(shown), self._format.get("decimal_mark"))
        if mark is None and "either comma" in places:
            raise DataError(
                f"{places['either comma']} may have decimals or thousands. "
                "Give --data.decimal_mark comma if it has decimals, and else point."
            )
        return mark or "point"

    def connect(self, model: NumberModel, stage: str) -> None:
        self._format = model.target_format
        if stage != "fit" or self._format or not (entries := self._data.filled_entries("train")):
            return
        kept, held_out = entries[0].kept, entries[0].held_out
        whole = Summary.total([kept.summary, held_out.summary])
        values = _values(kept, mark := self._mark(whole))
        if values.min() == values.max():
            raise DataError(f"Every training row has the target {values[0]:g}. Check --data.target_column.")
        self._format.update(mean=float(values.mean()), std=float(values.std()))
        if self.given_mark or whole.label_places.keys() & {*_SPELLINGS, "either point"}:
            self._format["decimal_mark"] = mark

    def examples(self, stored: Stored) -> Examples:
        return _Numbers(stored, self._mark(stored.summary), self._format)

    def _of(self, split: Split) -> np.ndarray:
        return _values(split.stored[0], self._mark(split.summary))

    def warnings(self, train: Split) -> list[str]:
        values, places, found = self._of(train), train.summary.label_places, []
        if "either point" in places and not (self.given_mark or places.keys() & _SPELLINGS.keys()):
            advice = "If the point separates thousands, give --data.decimal_mark comma."
            found.append(f"{places['either point']} is read with a decimal point. {advice}")
        others = np.delete(values, farthest := np.abs(values - np.median(values)).argmax())
        if len(values) >= 20 and abs(values[farthest] - others.mean()) > _FAR * others.std() > 0:
            usual = f"the others lie from {others.min():g} to {others.max():g}"
            found.append(f"train has the target {values[farthest]:g}, and {usual}. It will dominate the loss.")
        return found

    def lines(self, splits: dict[str, Split]) -> Iterator[str]:
        yield "Targets:"
        for name, split in splits.items():
            if name != "predict":
                values = self._of(split)
                spread = f"mean {values.mean():,.6g}, standard deviation {values.std():,.6g}"
                yield f"  {name}: from {values.min():,.6g} to {values.max():,.6g}; {spread}"
