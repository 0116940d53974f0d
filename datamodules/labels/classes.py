"""Defines the labels of single-label classification: one class for each row."""

from collections.abc import Sequence
from functools import partial

from datamodules.batch import Example
from datamodules.batching.examples import Examples
from datamodules.labels.class_checks import (
    class_warnings,
    require_classes,
    require_no_mark_for_none,
    require_no_other_task,
)
from datamodules.labels.named import NamedLabels
from datamodules.sources.cells import BadRowError
from datamodules.sources.record import Record
from datamodules.tokens.cache import Stored, Summary
from datamodules.tokens.rows import RowExamples
from datamodules.tokens.split import Split


def _set_label(ids: dict[str, int], names: list[str], example: Example) -> None:
    """Give an example the id of its class. Its target text becomes the class's name, even if the file has an id."""
    example.label = ids[example.references[0]]
    example.references = [names[example.label]]


class ClassLabels(NamedLabels):
    """An example's label is the id of its class."""

    kind = "class"
    windowing = "overlapping"

    def order_names(self, summary: Summary, declared: Sequence[str]) -> list[str]:
        if not declared:
            require_classes(summary.labels, summary.label_places)
            require_no_other_task(summary.labels, summary.label_places)
            require_no_mark_for_none(summary.labels, summary.label_places)
        return super().order_names(summary, declared)

    def parse(self, record: Record) -> Record:
        if len(record.targets) > 1:
            raise BadRowError(f"{len(record.targets)} labels where one is needed (for several, --config multi-label)")
        return record._replace(targets=self.clean(record.targets, record.place))

    def examples(self, stored: Stored) -> Examples:
        places = stored.summary.label_places
        return RowExamples(stored, set_label=partial(_set_label, self.ids(places), self.names_for(places)))

    def training_warnings(self, train: Split) -> list[str]:
        summary = self.source_summary("train")
        return class_warnings(summary.labels, summary.label_places) + super().training_warnings(train)
