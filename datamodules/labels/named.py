"""What classes, sets of classes and tags share: a name for each output of the head.

Labels are cached by name, so that one cache serves any order of them. A test may have labels that the model has no
output for. Their ids follow those of the outputs.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Protocol

from datamodules.errors import DataError
from datamodules.labels.base import CachedSplits, Labels
from datamodules.labels.class_checks import are_numbers_for, class_order, clean_label, new_classes, require_known
from datamodules.labels.listed import ListedLabels
from datamodules.plural import counted
from datamodules.sources.record import Record
from datamodules.sources.roles import listed
from datamodules.tokens.cache import Summary
from datamodules.tokens.split import Split

MAX_CLASSES = 100_000
_MAX_LISTED = 100


class NamedHead(Protocol):
    """What these labels ask of a module's `head`."""

    label_names: list[str] | None
    unknown_labels: list[str]

    @property
    def labels_are_open(self) -> bool: ...

    @property
    def labels_were_given(self) -> bool: ...

    @property
    def pretrained_labels(self) -> list[str] | None: ...

    def name_labels(self, names: list[str]) -> None: ...

    def weigh_labels(self, counts: Sequence[int], rows: int) -> Sequence[float] | None: ...


class NamedLabels(Labels):
    """Labels with names. The names go from the data to a new head, and from a trained head to the data.

    Args:
        entries: The data module's `entries`, in which the labels of the training data are counted.
        listed_labels: The data module's `listed_labels`.
    """

    noun: ClassVar[str] = "class"
    """What `inspect` calls one of them."""

    def __init__(self, entries: CachedSplits, listed_labels: ListedLabels) -> None:
        self._entries = entries
        self._listed_labels = listed_labels
        self._names: list[str] | None = None
        self._user_gave_names = False
        self._distinct_labels: set[str] = set()
        self._testing_stage: str | None = None

    @property
    def names(self) -> list[str]:
        """The names by id: the model's if it has them, or else those in the training data."""
        if self._names is None:
            self._names = self._names_in_training_data()
        return self._names

    def _names_in_training_data(self) -> list[str]:
        entries = self._entries.filled("train")
        if not entries:
            raise DataError("The model has no label names, and there is no data to take them from. Give --data.train.")
        summary = self.source_summary("train")
        listed_names = self._listed_labels.names
        if listed_names and are_numbers_for(summary.label_places, listed_names):
            return listed_names
        return self.order_names(summary, declared=entries[0].account.class_names or listed_names)

    def order_names(self, summary: Summary, declared: Sequence[str]) -> list[str]:
        """Return the training data's labels by id, or raise if they cannot be labels of this kind.

        Args:
            summary: The counts of the training source.
            declared: The names that the data set itself lists, in order. It may be empty.
        """
        return class_order(summary.label_places, declared)

    def source_summary(self, split: str) -> Summary:
        """Return the counts of all rows in the sources of `split`, with those that are held out."""
        return Summary.total(entry.source_summary for entry in self._entries.filled(split))

    def unknown_names(self) -> list[str]:
        """Return the test's labels that the model has no output for. Training and validation may have no such label."""
        if self._testing_stage is None:
            return []
        unknown = self.new_names(self.source_summary("test").label_places)
        if self._testing_stage == "fit":
            in_training = self.source_summary("train").label_places | self.source_summary("val").label_places
            unknown = [name for name in unknown if name not in in_training]
        return unknown

    def new_names(self, places: Mapping[str, str]) -> list[str]:
        """Return those labels of a test that stand for something which the model has not learned."""
        return new_classes(places, self.names)

    def names_for(self, places: Mapping[str, str]) -> list[str]:
        """Return the names by id for some rows: the model's, and then the unknown ones if the rows have any."""
        if set(places) <= set(self.names) or self._are_numbered(places):
            return self.names
        return [*self.names, *self.unknown_names()]

    def ids(self, places: Mapping[str, str]) -> dict[str, int]:
        """Return the id of each label of some rows. `places` has their labels, each with where it first stands."""
        id_of_name = {name: index for index, name in enumerate(self.names_for(places))}
        if not self._are_numbered(places):
            require_known({label: place for label, place in places.items() if label not in id_of_name}, self.names)
            return id_of_name
        numbered_names = self._numbered_names(places)
        ids = {}
        for label, place in places.items():
            if int(label) >= len(numbered_names):
                raise DataError(
                    f"{place}: the label {label} has no name: the {len(numbered_names)} names stand for 0 and up."
                )
            ids[label] = id_of_name[numbered_names[int(label)]]
        return ids

    def _are_numbered(self, labels: Mapping[str, str]) -> bool:
        """Return whether some labels are numbers that stand for the model's names."""
        return set(self._numbered_names(labels)) == set(self.names)

    def _numbered_names(self, labels: Mapping[str, str]) -> list[str]:
        """Return the names that the user has listed for labels that are numbers. For other labels there are none."""
        if not labels or not are_numbers_for(labels, self.names):
            return []
        return self.names if self._user_gave_names else self._listed_labels.names

    def counts(self, summary: Summary) -> Counter[str]:
        """Return how often each name occurs, whether the rows spell it or give its number."""
        ids = self.ids(summary.label_places)
        names = self.names_for(summary.label_places)
        counts = Counter[str]()
        for label, count in summary.labels.items():
            counts[names[ids[label]]] += count
        return counts

    def clean(self, labels: Iterable[str], place: str) -> tuple[str, ...]:
        """Return a row's labels as the cache keeps them. Raise once there are too many different ones."""
        cleaned = tuple(map(clean_label, labels))
        self._distinct_labels.update(cleaned)
        if len(self._distinct_labels) > MAX_CLASSES:
            raise DataError(f"{place}: over {MAX_CLASSES:,} different labels. Check --data.target_column.")
        return cleaned

    def classes(self, record: Record) -> Sequence[str]:
        return record.targets

    def count(self, record: Record, summary: Summary) -> None:
        for label in record.targets:
            summary.labels[label] += 1
            summary.label_places.setdefault(label, record.place)

    def connect(self, model: Any, stage: str) -> None:
        """Name the model's outputs unless it knows their names, and for a fit have it weigh the classes."""
        head: NamedHead = model.head
        self._user_gave_names = head.labels_were_given
        if head.labels_are_open:
            self._names = None
            head_names = None if stage == "fit" else head.pretrained_labels
            if head_names and head_names[0] == "LABEL_0" and stage != "predict":
                head_names = self._names_for_unnamed_head(head_names, stage)
            head.name_labels(head_names or self.names)
        self._names = head.label_names
        may_test = stage in ("fit", "test") and model.needs().tests_unknown_labels
        self._testing_stage = stage if may_test else None
        head.unknown_labels = self.unknown_names() if stage == "test" else []

        entries = self._entries.filled("train") if stage == "fit" else []
        if entries:
            summary = entries[0].kept.summary
            counts = self.counts(summary)
            self.loss_weights = head.weigh_labels([counts[name] for name in self.names], summary.rows)

    def _names_for_unnamed_head(self, placeholders: list[str], stage: str) -> list[str] | None:
        """Return the names by which to score a head whose outputs are only called `LABEL_0` and so on.

        Against numbered labels it is scored by their numbers. None stands for the names in the training data.
        """
        split = self._entries.source_split("test" if stage == "test" else "val")
        labels = set(self.source_summary(split).labels)
        numbers = [str(index) for index in range(len(placeholders))]
        if labels <= set(numbers):
            return numbers
        if not labels <= set(placeholders) and labels <= set(self.source_summary("train").labels):
            return None
        return placeholders

    def absent_names(self, split: Split) -> list[str]:
        """Return the names of which a split has no example."""
        counts = self.counts(split.summary)
        return [name for name in self.names if name not in counts]

    def training_warnings(self, train: Split) -> list[str]:
        absent = self.absent_names(train)
        if not absent:
            return []
        warning = f"train has no row of {len(absent):,} class(es): {listed(absent)}."
        if absent[0] in self.counts(self.source_summary("train")):
            warning += " All their rows were held out: add rows, or give --data.val."
        return [warning]

    def evaluation_warnings(self, name: str, split: Split) -> list[str]:
        warnings = self._unknown_warnings(name, split.summary)
        absent = self.absent_names(split)
        if absent:
            warnings.append(
                f"{name} has no row of {len(absent):,} class(es), so its scores say nothing of them: {listed(absent)}."
            )
        return warnings

    def _unknown_warnings(self, name: str, summary: Summary) -> list[str]:
        known = set(self.names)
        unknown = {label: count for label, count in self.counts(summary).items() if label not in known}
        if not unknown:
            return []
        first_place = summary.label_places[next(iter(unknown))]
        return [
            f"{name}: the model does not know {listed(list(unknown))}, so {sum(unknown.values()):,} label(s) count as "
            f"wrong, and are left out of the loss. One is in {first_place}. To teach it these, add them to "
            "--data.train."
        ]

    def lines(self, splits: Mapping[str, Split]) -> Iterator[str]:
        """Yield a table of each label's id, its count in each split, and its name."""
        counts_of_split = {name: self.counts(split.summary) for name, split in splits.items() if split.summary.labels}
        yield f"{counted(len(self.names), self.noun)}:"
        headings = "".join(f"{name:>9}" for name in counts_of_split)
        yield f"  {'id':>5}{headings}  name"
        for index, label in enumerate(self.names[:_MAX_LISTED]):
            cells = "".join(f"{counts[label]:>9,}" for counts in counts_of_split.values())
            yield f"  {index:>5}{cells}  {label}"
        if len(self.names) > _MAX_LISTED:
            yield f"  and {len(self.names) - _MAX_LISTED:,} more"
        unknown = sorted({label for counts in counts_of_split.values() for label in counts} - set(self.names))
        if unknown:
            yield f"  only in test, and so always wrong: {listed(unknown)}"
