"""The likely wrong labels as a workbook. It has all rows of the data, so that it trains as it is once corrected."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from callbacks.record_files import RecordFile
from callbacks.sheet import Sheet
from callbacks.sheet_columns import Columns
from datamodules.kept_cells import KeptName, SourceRow
from lit_models.metrics.scored import is_doubtful

log = logging.getLogger(__name__)

LABEL_CHECK = "label_check"
_OWN_COLUMNS = (LABEL_CHECK, "suggested_label", "label_probability")


class _Check(NamedTuple):
    """What the model has made of one labelled row."""

    labels: frozenset[str]
    prediction: Any
    label_probability: float
    is_doubtful: bool


def _are_same_labels(in_file: Sequence[str], checked: frozenset[str]) -> bool:
    """Return whether a row still has the labels that were checked. A file may have numbers for their names."""
    stands_for_names = all(map(str.isdecimal, in_file)) and not all(map(str.isdecimal, checked))
    return checked == set(in_file) or (stands_for_names and len(in_file) == len(checked))


def _without_earlier_check(cells: dict[str, Any]) -> dict[str, Any]:
    """Drop the columns of an earlier such workbook, which this check brings up to date."""
    earlier = [name for name in cells if isinstance(name, KeptName) and not name.role and name.header in _OWN_COLUMNS]
    if len(earlier) < len(_OWN_COLUMNS):
        return cells
    return {name: cell for name, cell in cells.items() if name not in earlier}


def _columns(row: Mapping[str, Any]) -> Columns:
    return [*row["users"].items(), *zip(_OWN_COLUMNS, row["own"], strict=True)]


class LabelReview:
    """Collects the records of an evaluation, and writes each beside its row.

    Rows are matched by their text and label, so the file may have been sorted or corrected since.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._checks: dict[int, list[_Check]] = {}

    def add(self, record: Mapping[str, Any]) -> None:
        """Take note of a record that has the probability of its label."""
        probability = record.get("label_probability")
        if probability is None:
            return
        target = record["target"]
        labels = frozenset(target if isinstance(target, list) else [target])
        check = _Check(labels, record["prediction"], probability, is_doubtful(probability, record))
        self._checks.setdefault(hash((record["input"], record.get("pair"))), []).append(check)

    def _check_of(self, row: SourceRow) -> _Check | None:
        checks = self._checks.get(hash(row.texts), [])
        for position, check in enumerate(checks):
            if _are_same_labels(row.labels, check.labels):
                return checks.pop(position)
        return None

    def write(self, data: Any, split: str) -> int:
        """Write all rows of the files that hold a data module's split, and return how many are marked."""
        title = data.read_settings.options.sheet or "Labels"  # The same --data.sheet then fits both workbooks.
        file = RecordFile(self._path, Sheet(self._path, title, to_columns=_columns, marking_column=LABEL_CHECK))
        marked_count = 0
        unchecked_count = 0
        try:
            for row in data.entries.read_whole_rows(split):
                check = self._check_of(row)
                own_cells: list[Any] = [None, None, None]
                if check is None:
                    if any(label.strip() for label in row.labels):
                        unchecked_count += 1
                elif check.is_doubtful:
                    marked_count += 1
                    own_cells = ["likely wrong", check.prediction, round(check.label_probability, 6)]
                else:
                    own_cells = [None, None, round(check.label_probability, 6)]
                file.add({"users": _without_earlier_check(row.cells), "own": own_cells})
            file.finish()
        finally:
            file.discard()
        if unchecked_count:
            log.warning(
                "%s labelled row(s) of %s were not checked, and have no label_probability. Only rows that were "
                "held out of training, and have not changed since, can be checked.",
                f"{unchecked_count:,}",
                self._path,
            )
        return marked_count
