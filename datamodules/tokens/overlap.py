"""Which rows of a split are also in the training data. A score over those rows says little of new data."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Self

import numpy as np

from datamodules.batch import Example
from datamodules.batching.examples import Annotated, Examples
from datamodules.tokens.cache import Stored, Summary, hash_column
from datamodules.tokens.split import Split
from datamodules.tokens.tokenizing import row_hash


def _are_among(hashes: np.ndarray, sorted_hashes: np.ndarray) -> np.ndarray:
    if not len(sorted_hashes):
        return np.zeros(len(hashes), dtype=bool)
    nearest = sorted_hashes.searchsorted(hashes).clip(max=len(sorted_hashes) - 1)
    return sorted_hashes[nearest] == hashes


@dataclass
class TrainingInputs:
    """The inputs that a model was trained on, without their texts. With the defaults, there are none.

    Attributes:
        fingerprint: The fingerprint of the whole training split.
        hashes: The `row_hash` of each distinct input, and the hash of each group that the user has named, sorted.
        has_groups: Whether the user has named a column of groups.
        base_hashes: The same hashes for all that its base model was trained on, and that model's base in turn.
    """

    fingerprint: str = ""
    hashes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))
    has_groups: bool = False
    base_hashes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))

    @classmethod
    def of(cls, parts: Sequence[Stored]) -> Self:
        """Return the inputs in the cached parts of a training split."""
        summary = Summary.total(part.summary for part in parts)
        return cls(summary.fingerprint, np.unique(hash_column(parts, "input_hash")))

    def with_groups(self, groups: np.ndarray) -> Self:
        """Add the hashes of the training rows' groups, where 0 stands for none."""
        return replace(self, hashes=np.union1d(self.hashes, groups[groups != 0]), has_groups=True)

    def with_base(self, base: "TrainingInputs") -> Self:
        """Add all that the base model was trained on."""
        return replace(self, base_hashes=np.union1d(base.hashes, base.base_hashes))

    @property
    def is_empty(self) -> bool:
        """Whether no row is known to have been trained on."""
        return len(self.hashes) == 0 and len(self.base_hashes) == 0

    @classmethod
    def read(cls, file: Path | IO[bytes]) -> Self:
        with np.load(file) as stored:
            return cls(
                fingerprint=str(stored["fingerprint"]),
                hashes=stored["hashes"],
                has_groups=bool(stored.get("has_groups", False)),
                base_hashes=stored.get("base_hashes", np.zeros(0, np.uint64)),
            )

    def write(self, file: IO[bytes]) -> None:
        np.savez(
            file,
            fingerprint=self.fingerprint,
            hashes=self.hashes,
            has_groups=self.has_groups,
            base_hashes=self.base_hashes,
        )

    def holds(self, hashes: np.ndarray) -> np.ndarray:
        """Return whether each hash is that of an input or a group that the model or its base was trained on."""
        return _are_among(hashes, self.hashes) | _are_among(hashes, self.base_hashes)

    def shared_rows(self, parts: Sequence[Stored]) -> int | None:
        """Count the rows of another split that are also in train. Return None if it is not made of rows."""
        hashes = hash_column(parts, "input_hash")
        return int(_are_among(hashes, self.hashes).sum()) if len(hashes) else None

    def overlap_warnings(self, name: str, split: Split) -> list[str]:
        """Return a warning if some rows of the split `name` were trained on."""
        counts = {"have an input": self.shared_rows(split.stored), "are of a group": self._rows_of_shared_groups(split)}
        rows = split.summary.rows
        warnings = [
            f"{name}: {count:,} of {rows:,} rows {kind} that is also in train."
            for kind, count in counts.items()
            if count
        ]
        return warnings + self.base_warnings(name, split)

    def base_warnings(self, name: str, split: Split) -> list[str]:
        """Return a warning if the base model was trained on some rows of the split `name`."""
        count = int(self.known_to_base(split).sum())
        if not count:
            return []
        rows = "rows or on their groups" if self.has_groups else "rows"
        return [
            f"{name}: the base model was trained on {count:,} of the {split.summary.rows:,} {rows}, so they count as "
            "training data in every score."
        ]

    def known_to_base(self, split: Split) -> np.ndarray:
        """Return whether the base model was trained on each row of a split, or on its group."""
        if not len(self.base_hashes):
            return np.zeros(split.summary.rows, dtype=bool)
        are_known = [np.zeros(0, dtype=bool)]
        for part in split.stored:
            has_known_input = _are_among(hash_column([part], "input_hash"), self.base_hashes)
            has_known_group = _are_among(hash_column([part], "group"), self.base_hashes)
            are_known.append(has_known_input | has_known_group if len(has_known_group) else has_known_input)
        return np.concatenate(are_known)

    def _rows_of_shared_groups(self, split: Split) -> int:
        return int(_are_among(hash_column(split.stored, "group"), self.hashes).sum())

    def mark_seen(self, split: Split) -> Examples:
        """Return the examples of another split, with `seen` set on those that were trained on."""
        is_training_split = self.fingerprint == split.summary.fingerprint
        has_seen_rows = any(self.holds(hash_column(split.stored, name)).any() for name in ("input_hash", "group"))
        if is_training_split or has_seen_rows:
            return MarkedExamples(split.examples, self, all_seen=is_training_split)
        return split.examples


class MarkedExamples(Annotated):
    """Examples that say whether they were `seen` in training. `all_seen` is for a copy of the training split."""

    def __init__(self, examples: Examples, trained: TrainingInputs, all_seen: bool) -> None:
        super().__init__(examples)
        self._trained = trained
        self._all_seen = all_seen

    def take(self, indices: np.ndarray, epoch: int) -> list[Example]:
        examples = self._examples.take(indices, epoch)
        hashes = np.array([row_hash(example.text, example.pair) for example in examples], dtype=np.uint64)
        groups = np.array([example.group for example in examples], dtype=np.uint64)
        are_trained_on = self._trained.holds(hashes) | self._trained.holds(groups)
        for example, is_trained_on in zip(examples, are_trained_on.tolist(), strict=True):
            example.seen = self._all_seen or is_trained_on
        return examples
