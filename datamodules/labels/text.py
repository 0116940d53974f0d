"""Labels that are text: a target to write, or what is masked in a document."""

from collections.abc import Iterator
from typing import Any

from datamodules.batch import IGNORE, Example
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


class MaskLabels(Labels):
    """Documents have no labels: each passage's are the tokens that are masked in it."""

    kind = "masks"

    def split_lines(self, split: Split, input_limit: int, target_limit: int | None) -> Iterator[str]:
        yield f"{split.summary.rows:,} documents, in {len(split.examples):,} passages of up to {input_limit:,} tokens"
        yield f"document tokens: {percentiles(split.summary.input_lengths)}; none is truncated"
        if blank := sum(report.blank for report in split.accounts):
            yield f"blank documents skipped: {blank:,}"

    def shown(self, example: Example, tokenizer: Any) -> str:
        assert example.token_labels is not None
        return " ".join(tokenizer.decode([each]).strip() for each in example.token_labels.tolist() if each != IGNORE)
