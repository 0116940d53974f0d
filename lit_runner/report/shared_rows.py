"""Finds the examples that several runs have all scored, so that the runs can be compared on those."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from callbacks.scored_file import ScoredFile
from lit_models.metrics.by_label import in_common_labels
from lit_models.metrics.scored import Scored
from lit_runner.report.reported_run import Run


@dataclass
class Side:
    """One run's evaluation, and those of its examples that are compared. All sides have them in the same order."""

    file: ScoredFile
    compared: Scored

    def score(self, name: str) -> float:
        """Return one of the task's scores over the compared examples."""
        return self.compared.scorer.totals(self.compared.numbers)[name]

    def texts(self, position: int) -> Mapping[str, Any] | None:
        """Return the texts of a compared example, if the run has kept them."""
        return self.file.texts.get(self.compared.columns["index"][position])


def _distinct_keys(scored: Scored) -> np.ndarray:
    """Return a key for each example. Repeats get a counter, so that they pair up in order."""
    order = scored.columns["key"].argsort(kind="stable")
    sorted_keys = scored.columns["key"][order]
    repeat_numbers = np.arange(len(sorted_keys)) - sorted_keys.searchsorted(sorted_keys)
    return (sorted_keys + repeat_numbers)[order.argsort()]


def _match(files: list[ScoredFile]) -> list[Side] | None:
    """Match the examples that some evaluations share. Return None if they share none, or score them differently."""
    keys = [_distinct_keys(file.scored) for file in files]
    shared_keys = reduce(np.intersect1d, keys)
    if len(shared_keys) == 0:
        return None
    tables = in_common_labels([file.scored for file in files])
    if not all(tables[0].scorer.compares_with(table.scorer) for table in tables):
        return None
    rows = [np.intersect1d(file_keys, shared_keys, return_indices=True)[1] for file_keys in keys]
    is_seen = np.any([file.scored.seen[file_rows] for file, file_rows in zip(files, rows, strict=True)], axis=0)
    if not is_seen.all():  # A model that was trained on an example has an unfair advantage there.
        rows = [file_rows[~is_seen] for file_rows in rows]
    return [Side(file, table.rows(file_rows)) for file, table, file_rows in zip(files, tables, rows, strict=True)]


def _scored_files(run: Run, split: str) -> list[ScoredFile]:
    """Return a run's scored examples for "test" or "validation". Its later tests come before the one that ended it."""
    kinds = ("later test", "test") if split == "test" else ("validation",)
    files = []
    for kind in kinds:
        for evaluation in run.evaluations:
            if evaluation.split == kind and evaluation.examples is not None:
                files.append(evaluation.examples)
    return files


@dataclass
class SharedRows:
    """The same examples of "test" or of "validation", as each of some runs has scored them."""

    split: str
    sides: list[Side]

    @property
    def groups(self) -> np.ndarray | None:
        """The group of each example, if any of the runs knows of groups."""
        known = [side.compared.groups for side in self.sides if side.compared.groups is not None]
        return known[-1] if known else None

    def describe(self) -> str:
        """Say which examples these are."""
        count = len(self.sides[0].compared)
        is_pair = len(self.sides) == 2
        description = f"the {count:,} {self.split} examples"
        if any(len(side.file.scored) > count for side in self.sides):
            description += " that they share"
        if any(side.compared.seen.any() for side in self.sides):
            description += f", all of which are in the training data of one or {'both' if is_pair else 'more'}"
        elif any(side.file.scored.seen.any() for side in self.sides):
            description += f" and that {'neither' if is_pair else 'none'} was trained on"
        return description


def _first_sharing(file: ScoredFile, candidates: list[ScoredFile]) -> ScoredFile | None:
    return next((candidate for candidate in candidates if _match([file, candidate])), None)


def shared_rows(runs: list[Run]) -> SharedRows | None:
    """Return the test examples that the runs share, or else the validation examples, or None if there are none."""
    for split in ("test", "validation"):
        for first_file in _scored_files(runs[0], split):
            partners = [_first_sharing(first_file, _scored_files(run, split)) for run in runs[1:]]
            files = [file for file in (first_file, *partners) if file is not None]
            sides = _match(files) if len(files) == len(runs) else None
            if sides is not None:
                return SharedRows(split, sides)
    return None
