"""Labels that are text: a target to write, or what is masked in a document."""

from collections.abc import Iterable, Iterator
from typing import Any

from datamodules.batch import IGNORE, Example
from datamodules.labels.base import Labels
from datamodules.labels.spans import parse_span
from datamodules.plural import counted
from datamodules.sources.cells import BadRowError
from datamodules.sources.lists import as_list
from datamodules.sources.record import ReadReport, Record
from datamodules.tokens.split import Split, percentiles


def _document_length_line(split: Split) -> str:
    return f"document tokens: {percentiles(split.summary.input_lengths)}; none is truncated"


def _blank_document_lines(split: Split) -> list[str]:
    blank = sum(report.blank for report in split.accounts)
    return [f"blank documents skipped: {blank:,}"] if blank else []


class TextLabels(Labels):
    """A row's first target is tokenised, and all are kept to score against."""

    kind = "text"
    generates = True


class AnswerLabels(TextLabels):
    """The target is an answer, which one window of a long passage holds."""

    windowing = "passage"


class TranslationLabels(TextLabels):
    """The target says what the input says, sentence by sentence."""

    windowing = "sentences"


class SummaryLabels(TextLabels):
    """The target is a summary of the whole input. A long one is trained on by its first window."""

    windowing = "summaries"


class PartLabels(Labels):
    """A mixture has no rows of its own. Each of its parts has its kind of label."""

    kind = "parts"
    long_input_choices = ("windows", "truncate")  # Each part checks the value for its own kind.
    by_row = False
    generates = True


class SpanLabels(Labels):
    """Documents have no labels of their own: the target of each chunk is cut out of it."""

    kind = "spans"
    by_row = False

    def split_lines(self, split: Split, input_limit: int, target_limit: int | None) -> Iterator[str]:
        tokens = sum(len(stream) for stream in split.stored)
        input_length, target_length = split.examples.longest()
        chunks = counted(len(split.examples), "chunk")
        yield f"{counted(split.summary.rows, 'document')}, {tokens:,} tokens, {chunks}"
        yield _document_length_line(split)
        yield f"each chunk: up to {input_length:,} input and {target_length:,} target tokens"
        yield from _blank_document_lines(split)


class SalientLabels(Labels):
    """A document may list the spans of its names, as a tagger predicts them. Dates and numbers need no list."""

    kind = "spans"
    by_row = False
    lack_of_examples = "has no sentence with a name, a date or a number"

    def preprocess(self, records: Iterable[Record], report: ReadReport) -> Iterator[Record]:
        """Pass the rows on, and warn if none of them lists its names."""
        has_names = False
        for record in records:
            if record.cell is not None:
                has_names = True
            yield record
        if not has_names:
            report.warnings.append(
                "Only dates and numbers are masked. "
                "To mask names too, give a corpus with a column of entities, or name it with --data.spans_column."
            )

    def parse(self, record: Record) -> Record:
        """Return the row with the start and the end of each name as its `cell`."""
        if not isinstance(record.input, str):
            raise BadRowError("the cell holds a list where text is needed")
        items = as_list(record.cell or [])
        if items is None:
            raise BadRowError(f"{record.cell!r:.60} is no list of spans")
        spans = [parse_span(item, record.input) for item in items]
        return record._replace(cell=sorted((span.start, span.end) for span in spans))

    def split_lines(self, split: Split, input_limit: int, target_limit: int | None) -> Iterator[str]:
        summary = split.summary
        verb = "has" if len(split.examples) == 1 else "have"
        yield f"{counted(summary.rows, 'document')}, with {counted(len(split.examples), 'sentence')} that {verb} a span"
        yield f"sentence tokens: {percentiles(summary.input_lengths)}; {summary.cut_inputs:,} cut around their span"


class MaskLabels(Labels):
    """Documents have no labels of their own: those of each passage are the tokens that are masked in it."""

    kind = "masks"
    by_row = False

    def split_lines(self, split: Split, input_limit: int, target_limit: int | None) -> Iterator[str]:
        passages = counted(len(split.examples), "passage")
        yield f"{counted(split.summary.rows, 'document')}, in {passages} of up to {input_limit:,} tokens"
        yield _document_length_line(split)
        yield from _blank_document_lines(split)

    def shown(self, example: Example, tokenizer: Any) -> str:
        assert example.token_labels is not None
        masked_ids = example.token_labels[example.token_labels != IGNORE].tolist()
        return " ".join(tokenizer.decode([token_id]).strip() for token_id in masked_ids)
