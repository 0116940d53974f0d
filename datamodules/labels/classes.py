"""One class for each row."""

from collections.abc import Sequence
from functools import partial

from datamodules.batch import Example
from datamodules.batching.examples import Examples
from datamodules.labels.class_checks import class_warnings, require_classes
from datamodules.labels.named import NamedLabels, counts_of
from datamodules.sources.cells import BadRowError
from datamodules.sources.reader import Record
from datamodules.tokens.cache import Stored, Summary
from datamodules.tokens.rows import RowExamples
from datamodules.tokens.split import Split


def _label(ids: dict[str, int], names: list[str], example: Example) -> None:
    example.label = ids[example.references[0]]
    example.references = [names[example.label]]


class ClassLabels(NamedLabels):
    """An example's label is the id of its class."""

    kind = "class"

    def ordered(self, found: Summary, declared: Sequence[str]) -> list[str]:
        if not declared:
            require_classes(found.labels, found.label_places)
        return super().ordered(found, declared)

    def parse(self, record: Record) -> Record:
        if len(record.targets) > 1:
            raise BadRowError(f"{len(record.targets)} labels where one is needed (for several, --config multi-label)")
        return record._replace(targets=self.cleaned(record.targets, record.place))

    def examples(self, stored: Stored) -> Examples:
        return RowExamples(stored, partial(_label, self.ids(stored.summary.label_places), self.names))

    def warnings(self, train: Split) -> list[str]:
        found = counts_of(self._data.filled_entries("train"))
        return class_warnings(found.labels, found.label_places) + super().warnings(train)
