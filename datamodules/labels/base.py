"""What a kind of label decides. As it stands, a row's targets are kept as they are."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, Protocol

from datamodules.batch import Example
from datamodules.batching.examples import Examples
from datamodules.sources.reader import ReadReport, Record
from datamodules.tokens.cache import Entry, Stored, Summary
from datamodules.tokens.rows import RowExamples
from datamodules.tokens.split import Split, percentiles


class Splits(Protocol):
    """What a kind of label may ask of its data module."""

    @property
    def holds_out(self) -> bool: ...

    def filled_entries(self, split: str) -> list[Entry]: ...

    def listed_labels(self) -> list[str]: ...


class Labels:
    """One for each data module."""

    kind: ClassVar[str | None] = None
    """The name that a task's `label_kinds` has for it. None goes with every task."""
    by_row: ClassVar[bool] = True
    """Whether a row is one example to score. A document is not."""
    loss_weights: Sequence[float] | None = None
    """What each class counts for in the divisor of the training loss, if not 1."""

    def settle(self, records: Iterable[Record], report: ReadReport) -> Iterable[Record]:
        """The rows of one source, before they are parsed. Whatever is inferred from them goes into its report."""
        return records

    def parse(self, record: Record) -> Record:
        """A row with its targets as the cache keeps them. Raises `BadRowError`. Rows to predict for are not parsed."""
        return record

    def classes(self, record: Record) -> Sequence[str]:
        """Those of a parsed row that a hold-out is stratified by."""
        return ()

    def count(self, record: Record, summary: Summary) -> None:
        """Add a parsed row to the counts of its split."""

    def connect(self, model: Any, stage: str) -> None:
        """Settle with the module what its head depends on, before that is built."""

    def examples(self, stored: Stored) -> Examples:
        return RowExamples(stored)

    def shown(self, example: Example, tokenizer: Any) -> str:
        """For `inspect`: the target of a training example that has no `target_ids`."""
        return example.references[0]

    def warnings(self, train: Split) -> list[str]:
        """What a user should know about the labels of the training data."""
        return []

    def unscored(self, name: str, split: Split) -> list[str]:
        """Warnings of what the scores of a split cannot show."""
        return []

    def split_lines(self, split: Split, input_limit: int, target_limit: int | None) -> Iterator[str]:
        """For `inspect`: the size of a split, and then its lengths."""
        summary, used = split.summary, len(split.examples)
        yield f"{summary.rows:,} rows" + f", of which {used:,} are used" * (used != summary.rows)
        yield f"input tokens: {percentiles(summary.input_lengths)}; {summary.cut_inputs:,} truncated at {input_limit:,}"
        if lengths := summary.target_lengths:
            yield f"target tokens: {percentiles(lengths)}; {summary.cut_targets:,} truncated at {target_limit:,}"

    def lines(self, splits: dict[str, Split]) -> Iterator[str]:
        """For `inspect`: the labels of all splits."""
        return iter(())
