"""Salient span masking (Guu et al., 2020): a sentence is an example, and one name, date or number of it is masked."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from datamodules.batch import Example
from datamodules.batching.examples import Examples, sizes_array
from datamodules.batching.plan import derive_seed
from datamodules.encoding.sentences import SENTENCE_END
from datamodules.encoding.text import TextEncoder
from datamodules.sources.record import Record
from datamodules.tokens.cache import Encoded, Stored, Summary
from datamodules.tokens.columns import BatchViews, ListColumn, longest_list
from datamodules.tokens.tokenizing import RowFormat, ThreadLocalTokenizer, count_lengths

Span = tuple[int, int]
"""The first character or token of a span, and the one after its last."""

LONGEST_SPAN = 30
"""A span of more tokens than this is not masked."""

_MONTH = "(?:January|February|March|April|May|June|July|August|September|October|November|December)"
_DAY = r"\d\d?(?:st|nd|rd|th)?\b"
_YEAR = r"(?: ?,)? \d{4}\b"
_DATE = (
    rf"{_DAY} (?:of )?{_MONTH}\b(?:{_YEAR})?"  # 2nd of June 1901
    rf"|{_MONTH} {_DAY}(?:{_YEAR})?"  # June 2, 1901
    rf"|{_MONTH}{_YEAR}"  # June 1901
    r"|\d{4}-\d\d-\d\d"  # 1901-06-02
)
_NUMBER = r"(?>\d+(?:[.,:/]\d+)*)(?:st|nd|rd|th|s)?"  # 1,200 or 3.5 or 21st or 1990s
_DATE_OR_NUMBER = re.compile(rf"(?<![a-zA-Z\d])(?:{_DATE}|{_NUMBER})(?![a-zA-Z\d])")
_NO_SPAN = "sentence(s) have no name, date or number, and are left out"
_TOO_LONG = f"span(s) are not masked, since they have no token or over {LONGEST_SPAN}"
_SCHEMA = pa.schema({"ids": pa.list_(pa.int32()), "spans": pa.list_(pa.int32())})
"""A sentence's spans are stored flat: the start and the end of the first, then of the second, and so on."""


def salient_spans(text: str, names: Sequence[Span]) -> list[Span]:
    """Return the names, and the dates and numbers that overlap none of them, in order."""
    is_in_name = np.zeros(len(text), dtype=bool)
    for start, end in names:
        is_in_name[start:end] = True
    spans = set(names)
    for match in _DATE_OR_NUMBER.finditer(text):
        if not is_in_name[match.start() : match.end()].any():
            spans.add(match.span())
    return sorted(spans)


def sentences(text: str, spans: list[Span]) -> list[tuple[str, list[Span]]]:
    """Return each sentence with its spans, counted from its own start. No sentence ends inside a span."""
    inside_spans = {offset for start, end in spans for offset in range(start + 1, end)}
    sentence_ends = [match.end() for match in SENTENCE_END.finditer(text) if match.end() not in inside_spans]
    result = []
    for start, end in pairwise([0, *sentence_ends, len(text)]):
        sentence = text[start:end].strip()
        if not sentence:
            continue
        # A 1-tuple sorts before every span that starts at the same offset.
        first_span = bisect_left(spans, (start,))
        stop_span = bisect_left(spans, (end,))
        shift = text.index(sentence, start)
        shifted_spans = [(max(0, begin - shift), stop - shift) for begin, stop in spans[first_span:stop_span]]
        result.append((sentence, shifted_spans))
    return result


def _tokenise_with_spans(encoder: TextEncoder, sentence: str, spans: list[Span]) -> tuple[list[int], list[Span]]:
    """Return a sentence's tokens, and its spans counted in tokens. A token that reaches into a span belongs to it."""
    ids, edges = encoder.edges(sentence, [offset for span in spans for offset in span])
    token_spans = []
    for start_edge, end_edge in zip(edges[::2], edges[1::2], strict=True):
        first, _ = start_edge
        stop, ends_inside_token = end_edge
        if ends_inside_token:
            stop = min(stop + 1, len(ids))
        token_spans.append((first, stop))
    return ids, token_spans


def encode_sentences(records: Sequence[Record], tokenizers: ThreadLocalTokenizer, row_format: RowFormat) -> Encoded:
    """Tokenise the sentences that have a span to mask. A record's `cell` has the spans of its names."""
    encoder = TextEncoder(tokenizers.get(), row_format.input_limit, row_format.as_text)
    summary = Summary(rows=len(records))
    texts = []
    sentence_ids = []
    flat_spans = []
    for record in records:
        text = str(record.input)
        for sentence, spans in sentences(text, salient_spans(text, record.cell or ())):
            if not spans:
                summary.note(_NO_SPAN)
                continue
            ids, token_spans = _tokenise_with_spans(encoder, sentence, spans)
            maskable = [(first, stop) for first, stop in token_spans if 0 < stop - first <= LONGEST_SPAN]
            summary.note(_TOO_LONG, len(token_spans) - len(maskable))
            if maskable:
                texts.append(sentence)
                sentence_ids.append(ids)
                flat_spans.append(np.ravel(maskable).tolist())
    summary.input_lengths = count_lengths(map(len, sentence_ids))
    summary.cut_inputs = sum(len(ids) >= row_format.input_limit for ids in sentence_ids)
    summary.unknown_chars = tokenizers.unknown_chars(texts, sentence_ids)
    batch = pa.RecordBatch.from_pydict({"ids": sentence_ids, "spans": flat_spans}, _SCHEMA)
    # The data's fingerprint is a hash of this. The control characters separate the fields and the records.
    content = "".join(f"{record.input}\x1f{record.cell or ''}\x1e" for record in records).encode()
    return Encoded(batch, summary, content)


class _SentenceBatch:
    """One record batch that `encode_sentences` made."""

    def __init__(self, batch: pa.RecordBatch) -> None:
        self.ids = ListColumn(batch["ids"])
        self.spans = ListColumn(batch["spans"])


def _longest_span(batch: pa.RecordBatch) -> int:
    spans = batch["spans"].values.to_numpy().reshape(-1, 2)
    return int(np.diff(spans).max(initial=0))


class SalientSentences(Examples):
    """Cached sentences. The seed, the epoch and the index choose the span, and a long sentence is cut around it."""

    def __init__(self, stored: Stored, input_limit: int, sentinel: int, eos_id: int, seed: int) -> None:
        self._stored = stored
        self._input_limit = input_limit
        self._sentinel = sentinel
        self._eos_id = eos_id
        self._seed = seed
        self._batches = BatchViews(stored, _SentenceBatch)

    def __len__(self) -> int:
        return len(self._stored)

    def _parts(self, indices: np.ndarray, epoch: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield for each sentence the tokens that are kept before its span, the span, and those kept after it."""
        room = self._input_limit - 2  # The sentinel and the end token take two.
        for index, (batch, row) in zip(indices.tolist(), self._batches.locate(indices), strict=True):
            ids = batch.ids[row]
            spans = batch.spans[row].reshape(-1, 2)
            first, stop = spans[derive_seed(self._seed, "salient", epoch, index) % len(spans)]
            # Each side gets half of the room, and whatever the other side does not need.
            unused_after = room - (len(ids) - stop)
            kept_before = min(first, max(room // 2, unused_after))
            room_after = room - kept_before
            yield ids[first - kept_before : first], ids[first:stop], ids[stop : stop + room_after]

    def sizes(self, indices: np.ndarray, epoch: int) -> np.ndarray:
        sizes = []
        for before, span, after in self._parts(indices, epoch):
            target_length = len(span) + 2  # The sentinel and the end token. Every target token counts in the loss.
            sizes.append((len(before) + len(after) + 2, target_length, target_length))
        return sizes_array(sizes)

    def longest(self) -> tuple[int, int]:
        longest_sentence = max(longest_list(batch["ids"]) for batch in self._stored.batches)
        longest_span = max(_longest_span(batch) for batch in self._stored.batches)
        # The sentinel stands for at least one token, so only the end token adds to an input.
        return min(longest_sentence + 1, self._input_limit), longest_span + 2

    def take(self, indices: np.ndarray, epoch: int) -> list[Example]:
        sentinel = [self._sentinel]
        end = [self._eos_id]
        examples = []
        for before, span, after in self._parts(indices, epoch):
            input_ids = np.concatenate([before, sentinel, after, end])
            target_ids = np.concatenate([sentinel, span, end])
            examples.append(Example(input_ids, target_ids))
        return examples
