"""Labels that are text: a target to write, or the masked spans of a document."""

from collections.abc import Iterator

from datamodules.labels.base import Labels
from datamodules.tokens.split import Split, percentiles


class TextLabels(Labels):
    """A row's first target is tokenised, and all are kept to score against."""

    kind = "text"


class SpanLabels(Labels):
    """Documents have no labels: each chunk's are cut out of it."""

    kind = "spans"

    def split_lines(self, split: Split, input_limit: int, target_limit: int | None) -> Iterator[str]:
        summary, (inputs, targets) = split.summary, split.examples.longest()
        yield f"{summary.rows:,} documents, {sum(map(len, split.stored)):,} tokens, {len(split.examples):,} chunks"
        yield f"document tokens: {percentiles(summary.input_lengths)}; none is truncated"
        yield f"each chunk: {inputs:,} input and {targets:,} target tokens"
        if blank := sum(report.blank for report in split.accounts):
            yield f"blank documents skipped: {blank:,}"
