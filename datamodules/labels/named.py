"""What classes, sets of classes and tags share: a name for each output of the head.

Labels are cached by name, so that one cache serves any order of them.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import ClassVar, Protocol

from datamodules.errors import DataError
from datamodules.labels.base import Labels, Splits
from datamodules.labels.class_checks import class_order, clean_label, require_known
from datamodules.sources.reader import Record
from datamodules.sources.roles import listed
from datamodules.tokens.cache import Entry, Summary
from datamodules.tokens.split import Split

MAX_CLASSES = 100_000
_MOST_LISTED = 100


class NamedHead(Protocol):
    """What these labels ask of a module."""

    label_names: list[str] | None

    @property
    def labels_are_open(self) -> bool: ...

    @property
    def labels_were_given(self) -> bool: ...

    @property
    def head_labels(self) -> list[str] | None: ...

    def name_labels(self, names: list[str]) -> None: ...

    def weigh_labels(self, counts: Sequence[int], rows: int) -> Sequence[float] | None: ...


def counts_of(entries: list[Entry]) -> Summary:
    """With the rows that are held out."""
    return Summary.total(part.summary for entry in entries for part in (entry.kept, entry.held_out))


def _are_numbers_of(labels: Iterable[str], names: Sequence[str]) -> bool:
    return all(map(str.isdecimal, labels)) and not any(map(str.isdecimal, names))


class NamedLabels(Labels):
    """Names go from the data to a new head, and from a trained head to the data."""

    plural: ClassVar[str] = "classes"

    def __init__(self, data: Splits) -> None:
        self._data = data
        self._names: list[str] | None = None
        self._were_given = False
        self._seen: set[str] = set()

    def ordered(self, found: Summary, declared: Sequence[str]) -> list[str]:
        """The names by id, from the training data. Raises where they cannot be labels of this kind."""
        return class_order(found.label_places, declared)

    @property
    def names(self) -> list[str]:
        """By id: the model's where it has them, else those in the training data."""
        if self._names is None:
            if not (entries := self._data.filled_entries("train")):
                raise DataError(
                    "The model has no label names, and there is no data to take them from. Give --data.train."
                )
            found, in_file = counts_of(entries), self._data.listed_labels()
            is_numbered = in_file and _are_numbers_of(found.label_places, in_file)
            self._names = in_file if is_numbered else self.ordered(found, entries[0].account.class_names or in_file)
        return self._names

    def ids(self, places: Mapping[str, str]) -> dict[str, int]:
        """The id of each label of some rows. Numbers stand for the names that a user has listed."""
        ids = {name: index for index, name in enumerate(self.names)}
        is_numbered = places and _are_numbers_of(places, self.names)
        names = [] if not is_numbered else self.names if self._were_given else self._data.listed_labels()
        if set(names) != set(ids):
            require_known(places, self.names)
            return ids
        for label, place in places.items():
            if int(label) >= len(names):
                raise DataError(f"{place}: the label {label} has no name: the {len(names)} names stand for 0 and up.")
        return {label: ids[names[int(label)]] for label in places}

    def counts(self, summary: Summary) -> Counter[str]:
        """By name."""
        ids, counts = self.ids(summary.label_places), Counter[str]()
        for label, count in summary.labels.items():
            counts[self.names[ids[label]]] += count
        return counts

    def cleaned(self, labels: Iterable[str], place: str) -> tuple[str, ...]:
        """A row's labels, as the cache keeps them."""
        self._seen.update(labels := tuple(map(clean_label, labels)))
        if len(self._seen) > MAX_CLASSES:
            raise DataError(f"{place}: over {MAX_CLASSES:,} different labels. Check --data.target_column.")
        return labels

    def classes(self, record: Record) -> Sequence[str]:
        return record.targets

    def count(self, record: Record, summary: Summary) -> None:
        for label in record.targets:
            summary.labels[label] += 1
            summary.label_places.setdefault(label, record.place)

    def connect(self, model: NamedHead, stage: str) -> None:
        self._were_given = model.labels_were_given
        if model.labels_are_open:
            self._names = None
            head = None if stage == "fit" else model.head_labels
            if head and head[0] == "LABEL_0" and stage != "predict":
                # A head without names is scored against numbered labels by their numbers.
                split = "test" if stage == "test" else "train" if self._data.holds_out else "val"
                numbers = [str(index) for index in range(len(head))]
                if (found := set(counts_of(self._data.filled_entries(split)).labels)) <= set(numbers):
                    head = numbers
                elif found - set(head) and found <= set(counts_of(self._data.filled_entries("train")).labels):
                    head = None
            model.name_labels(head or self.names)
        self._names = model.label_names
        if stage == "fit" and (entries := self._data.filled_entries("train")):
            counts = self.counts(trained := entries[0].kept.summary)
            self.loss_weights = model.weigh_labels([counts[name] for name in self.names], trained.rows)

    def untrained(self, train: Split) -> list[str]:
        """The names that the model will learn nothing of."""
        counts = self.counts(train.summary)
        return [name for name in self.names if name not in counts]

    def warnings(self, train: Split) -> list[str]:
        if not (untrained := self.untrained(train)):
            return []
        held_out = untrained[0] in self.counts(counts_of(self._data.filled_entries("train")))
        cause = " All their rows were held out: add rows, or give --data.val." * held_out
        return [f"train has no row of {len(untrained):,} class(es): {listed(untrained)}.{cause}"]

    def unscored(self, name: str, split: Split) -> list[str]:
        if not (absent := self.untrained(split)):
            return []
        return [f"{name} has no row of {len(absent):,} class(es), so its scores say nothing of them: {listed(absent)}."]

    def lines(self, splits: dict[str, Split]) -> Iterator[str]:
        counts = {name: self.counts(split.summary) for name, split in splits.items() if split.summary.labels}
        yield f"{len(self.names):,} {self.plural}:"
        yield f"  {'id':>5}" + "".join(f"{name:>9}" for name in counts) + "  name"
        for index, label in enumerate(self.names[:_MOST_LISTED]):
            yield f"  {index:>5}" + "".join(f"{labels[label]:>9,}" for labels in counts.values()) + f"  {label}"
        if len(self.names) > _MOST_LISTED:
            yield f"  and {len(self.names) - _MOST_LISTED:,} more"
