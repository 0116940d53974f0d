"""One class for each row. It is cached by name, so that one cache serves any order of classes."""

from collections.abc import Iterator
from functools import partial
from typing import Protocol

from datamodules.batching.examples import Examples
from datamodules.errors import DataError
from datamodules.labels.base import Labels, Splits
from datamodules.labels.class_checks import class_order, class_warnings, clean_label, require_classes, require_known
from datamodules.sources.cells import BadRowError
from datamodules.sources.reader import Record
from datamodules.sources.roles import listed
from datamodules.tokens.cache import Entry, Stored, Summary
from datamodules.tokens.rows import RowExamples
from datamodules.tokens.split import Split

MAX_CLASSES = 100_000
_MOST_LISTED = 100


class Classifier(Protocol):
    """What these labels ask of a module."""

    label_names: list[str] | None

    @property
    def labels_are_open(self) -> bool: ...

    @property
    def head_labels(self) -> list[str] | None: ...

    def name_labels(self, names: list[str]) -> None: ...


def _counts(entries: list[Entry]) -> Summary:
    return Summary.total(part.summary for entry in entries for part in (entry.kept, entry.held_out))


def _class_id(ids: dict[str, int], targets: list[str]) -> int:
    return ids[targets[0]]


class ClassLabels(Labels):
    """Names go from the data to a new head, and from a trained head to the data."""

    kind = "class"

    def __init__(self, data: Splits) -> None:
        self._data = data
        self._names: list[str] | None = None
        self._seen: set[str] = set()

    @property
    def names(self) -> list[str]:
        """The classes, by id: the model's where it has them, else those in the training data."""
        if self._names is None:
            if not (entries := self._data.filled_entries("train")):
                raise DataError(
                    "The model has no label names, and there is no data to take them from. Give --data.train."
                )
            found, declared = _counts(entries), entries[0].account.class_names
            if not declared:
                require_classes(found.labels, found.label_places)
            self._names = class_order(found.label_places, declared)
        return self._names

    def parse(self, record: Record) -> Record:
        if len(record.targets) > 1:
            raise BadRowError(f"{len(record.targets)} labels where one is needed")
        self._seen.add(label := clean_label(record.targets[0]))
        if len(self._seen) > MAX_CLASSES:
            raise DataError(f"{record.place}: over {MAX_CLASSES:,} different labels. Check --data.target_column.")
        return record._replace(targets=(label,))

    def count(self, record: Record, summary: Summary) -> None:
        summary.labels[record.targets[0]] += 1
        summary.label_places.setdefault(record.targets[0], record.place)

    def connect(self, model: Classifier, stage: str) -> None:
        if model.labels_are_open:
            self._names = None
            head = None if stage == "fit" else model.head_labels
            if head and head[0] == "LABEL_0" and stage != "predict":
                # A head without names is scored against numbered labels by their numbers.
                split = "test" if stage == "test" else "train" if self._data.holds_out else "val"
                numbers = [str(index) for index in range(len(head))]
                if set(found := _counts(self._data.filled_entries(split)).labels) <= set(numbers):
                    head = numbers
                elif set(found) - set(head) and set(found) <= set(_counts(self._data.filled_entries("train")).labels):
                    head = None
            model.name_labels(head or self.names)
        self._names = model.label_names

    def examples(self, stored: Stored) -> Examples:
        require_known(stored.summary.label_places, self.names)
        return RowExamples(stored, partial(_class_id, {name: index for index, name in enumerate(self.names)}))

    def warnings(self, train: Split) -> list[str]:
        found = _counts(self._data.filled_entries("train"))
        warnings = class_warnings(found.labels, found.label_places)
        if untrained := [name for name in self.names if name not in train.summary.labels]:
            cause = " All their rows were held out: add rows, or give --data.val." * (untrained[0] in found.labels)
            warnings.append(f"train has no row of {len(untrained):,} class(es): {listed(untrained)}.{cause}")
        return warnings

    def lines(self, splits: dict[str, Split]) -> Iterator[str]:
        counts = {name: labels for name, split in splits.items() if (labels := split.summary.labels)}
        yield f"{len(self.names):,} classes:"
        yield f"  {'id':>5}" + "".join(f"{name:>9}" for name in counts) + "  name"
        for index, label in enumerate(self.names[:_MOST_LISTED]):
            yield f"  {index:>5}" + "".join(f"{labels[label]:>9,}" for labels in counts.values()) + f"  {label}"
        if len(self.names) > _MOST_LISTED:
            yield f"  and {len(self.names) - _MOST_LISTED:,} more"
