"""The base class of the kinds of label. By itself, it keeps a row's targets as they are."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Protocol

from datamodules.batch import Example
from datamodules.batching.examples import Examples
from datamodules.encoding.windows import Windowing
from datamodules.plural import counted
from datamodules.sources.record import ReadReport, Record
from datamodules.tokens.cache import Entry, Stored, Summary
from datamodules.tokens.rows import RowExamples
from datamodules.tokens.split import Split, percentiles, window_lines


class CachedSplits(Protocol):
    """What a kind of label may ask about the tokenised data. A data module's `entries` is one."""

    def filled(self, split: str) -> list[Entry]:
        """Return the cache entries of `split`, and raise if one of them has no example."""

    def source_split(self, split: str) -> str:
        """Return the split whose files hold the rows of `split`."""


class Labels:
    """Parses, counts and checks the targets of a task, and turns them into the labels of its examples."""

    kind: ClassVar[str | None] = None
    """The name that a task's `label_kinds` has for it. None goes with every task."""
    by_row: ClassVar[bool] = True
    """Whether a row is one example to score. A document to pretrain on is not."""
    generates: ClassVar[bool] = False
    """Whether evaluation generates text."""
    windowing: ClassVar[Windowing | None] = None
    """How `encode_rows` cuts a long input into windows, so that its label still fits. With None it truncates."""
    lack_of_examples: ClassVar[str] = ""
    """Where rows may give no example, the end of the sentence that says so after a source's name."""
    loss_weights: Sequence[float] | None = None
    """What each class counts for in the divisor of the training loss, if not 1."""

    @property
    def long_input_choices(self) -> tuple[str, ...]:
        """The values of the option `long_inputs` that can be honoured. Documents to pretrain on allow none."""
        if self.windowing is not None:
            return ("windows", "truncate")
        return ("truncate",) if self.by_row else ()

    def preprocess(self, records: Iterable[Record], report: ReadReport) -> Iterable[Record]:
        """Return the rows of one source, ready for `parse`.

        Override it to infer something from many rows, such as a separator, and say what you inferred in `report`.
        """
        return records

    def parse(self, record: Record) -> Record:
        """Return a row with its targets as the cache keeps them, or raise `BadRowError`.

        Rows to predict for are not parsed.
        """
        return record

    def classes(self, record: Record) -> Sequence[str]:
        """Return the classes of a parsed row, by which a hold-out is stratified."""
        return ()

    def count(self, record: Record, summary: Summary) -> None:
        """Add a parsed row to the counts of its split."""

    def connect(self, model: Any, stage: str) -> None:
        """Agree with the module on what its head depends on, before the head is built."""

    def examples(self, stored: Stored) -> Examples:
        """Return the cached rows as examples with their labels."""
        return RowExamples(stored)

    def training_warnings(self, train: Split) -> list[str]:
        """Return what a user should know about the labels of the training data."""
        return []

    def evaluation_warnings(self, name: str, split: Split) -> list[str]:
        """Return warnings about what the scores of a split cannot show."""
        return []

    # What `inspect` prints.

    def shown(self, example: Example, tokenizer: Any) -> str:
        """Return as text the target of a training example that has no `target_ids`."""
        return example.references[0]

    def split_lines(self, split: Split, input_limit: int, target_limit: int | None) -> Iterator[str]:
        """Yield a line on the size of a split, and then lines on its lengths."""
        summary = split.summary
        used = len(split.examples)
        if used == summary.rows:
            yield counted(summary.rows, "row")
        else:
            verb = "is" if used == 1 else "are"
            yield f"{counted(summary.rows, 'row')}, of which {used:,} {verb} used"
        yield f"input tokens: {percentiles(summary.input_lengths)}; {summary.cut_inputs:,} truncated at {input_limit:,}"
        yield from window_lines(summary)
        if summary.target_lengths:
            lengths = percentiles(summary.target_lengths)
            yield f"target tokens: {lengths}; {summary.cut_targets:,} truncated at {target_limit:,}"

    def lines(self, splits: Mapping[str, Split]) -> Iterator[str]:
        """Yield lines on the labels of all splits."""
        return iter(())
