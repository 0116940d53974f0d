"""Labels that are text: a target to write, or what is masked in a document."""

from collections.abc import Iterable, Iterator
from typing import Any

from datamodules.batch import IGNORE, Example
from datamodules.labels.base import Labels
from datamodules.labels.spans import span_of
from datamodules.sources.cells import BadRowError
from datamodules.sources.lists import as_list
from datamodules.sources.reader import ReadReport, Record
from datamodules.tokens.split import Split, percentiles


class TextLabels(Labels):
    """A row's first target is tokenised, and all are kept to score against."""

    kind = "text"


class SpanLabels(Labels):
    """Documents have no labels: each chunk's are cut out of it."""

    kind, by_row = "spans", False

    def split_lines(self, split: Split, input_limit: int, target_limit: int | None) -> Iterator[str]:
        summary, (inputs, targets) = split.summary, split.examples.longest()
        yield f"{summary.rows:,} documents, {sum(map(len, split.stored)):,} tokens, {len(split.examples):,} chunks"
        yield f"document tokens: {percentiles(summary.input_lengths)}; none is truncated"
        yield f"each chunk: {inputs:,} input and {targets:,} target tokens"
        if blank := sum(report.blank for report in split.accounts):
            yield f"blank documents skipped: {blank:,}"


class SalientLabels(Labels):
    """A document may list its names, as a tagger predicts them. Dates and numbers are found without."""

    kind, by_row = "spans", False

    def settle(self, records: Iterable[Record], report: ReadReport) -> Iterator[Record]:
        listed = False
        for record in records:
            listed |= record.cell is not None
            yield record
        if not listed:
            advice = "To mask names too, give a corpus with a column of entities, or name it with --data.spans_column."
            report.warnings.append(f"Only dates and numbers are masked. {advice}")

    def parse(self, record: Record) -> Record:
        if not isinstance(record.input, str):
            raise BadRowError("the cell holds a list where text is needed")
        if (items := as_list(record.cell or [])) is None:
            raise BadRowError(f"{record.cell!r:.60} is no list of spans")
        return record._replace(cell=sorted(span_of(item, record.input)[:2] for item in items))

    def split_lines(self, split: Split, input_limit: int, target_limit: int | None) -> Iterator[str]:
        summary = split.summary
        yield f"{summary.rows:,} documents, with {len(split.examples):,} sentences that have a span"
        yield f"sentence tokens: {percentiles(summary.input_lengths)}; {summary.cut_inputs:,} cut around their span"


class MaskLabels(Labels):
    """Documents have no labels: each passage's are the tokens that are masked in it."""

    kind, by_row = "masks", False

    def split_lines(self, split: Split, input_limit: int, target_limit: int | None) -> Iterator[str]:
        yield f"{split.summary.rows:,} documents, in {len(split.examples):,} passages of up to {input_limit:,} tokens"
        yield f"document tokens: {percentiles(split.summary.input_lengths)}; none is truncated"
        if blank := sum(report.blank for report in split.accounts):
            yield f"blank documents skipped: {blank:,}"

    def shown(self, example: Example, tokenizer: Any) -> str:
        assert example.token_labels is not None
        return " ".join(tokenizer.decode([each]).strip() for each in example.token_labels.tolist() if each != IGNORE)
