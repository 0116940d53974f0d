"""Salient span masking (Guu et al., 2020): a sentence is an example, and one name, date or number of it is masked."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np
import pyarrow as pa

from datamodules.batch import Example
from datamodules.batching.examples import Examples
from datamodules.batching.plan import derive_seed
from datamodules.encoding.text import TextEncoder
from datamodules.sources.reader import Record
from datamodules.tokens.cache import Encoded, Stored, Summary
from datamodules.tokens.rows import OPEN_BATCHES, ListColumn
from datamodules.tokens.tokenizing import RowFormat, ThreadLocalTokenizer

Span = tuple[int, int]

LONGEST_SPAN = 30
"""In tokens."""
_MONTH = "(?:January|February|March|April|May|June|July|August|September|October|November|December)"
_DAY, _YEAR = r"\d\d?(?:st|nd|rd|th)?\b", r"(?: ?,)? \d{4}\b"
_DATE = rf"{_DAY} (?:of )?{_MONTH}\b(?:{_YEAR})?|{_MONTH} {_DAY}(?:{_YEAR})?|{_MONTH}{_YEAR}|\d{{4}}-\d\d-\d\d"
_DATE_OR_NUMBER = re.compile(rf"(?<![a-zA-Z\d])(?:{_DATE}|(?>\d+(?:[.,:/]\d+)*)(?:st|nd|rd|th|s)?)(?![a-zA-Z\d])")
# Not after an initial or a short title, and not before a small letter or a digit.
_SENTENCE_END = re.compile(r"(?<!\b[A-Z])(?<!\b[MDSJ][rst])(?<!\bMrs)[.!?]+[\"'”’)]*\s+(?![\sa-z\d])|[。！？]|\n")
_NO_SPAN = "sentence(s) have no name, date or number, and are left out"
_TOO_LONG = f"span(s) are not masked, since they have no token or over {LONGEST_SPAN}"
_SCHEMA = pa.schema({"ids": pa.list_(pa.int32()), "spans": pa.list_(pa.int32())})


def salient_spans(text: str, names: Sequence[Span]) -> list[Span]:
    """The names, and the dates and numbers that overlap none of them, in order."""
    in_name = np.zeros(len(text), dtype=bool)
    for start, end in names:
        in_name[start:end] = True
    numbers = (each.span() for each in _DATE_OR_NUMBER.finditer(text))
    return sorted({*names, *(span for span in numbers if not in_name[slice(*span)].any())})


def sentences(text: str, spans: list[Span]) -> list[tuple[str, list[Span]]]:
    """Each sentence with its spans, whose offsets are then its own. No sentence ends inside a span."""
    inside = {at for start, end in spans for at in range(start + 1, end)}
    ends, found = [each.end() for each in _SENTENCE_END.finditer(text) if each.end() not in inside], []
    for start, end in pairwise([0, *ends, len(text)]):
        if sentence := text[start:end].strip():
            own, first = spans[bisect_left(spans, (start,)) : bisect_left(spans, (end,))], text.index(sentence, start)
            found.append((sentence, [(max(0, begin - first), stop - first) for begin, stop in own]))
    return found


def encode_sentences(records: Sequence[Record], tokenizers: ThreadLocalTokenizer, form: RowFormat) -> Encoded:
    """The sentences that have a span, with the first token of each span and the one after its last."""
    encoder = TextEncoder(tokenizers.get(), form.input_limit, form.as_text)
    summary, rows, texts = Summary(rows=len(records)), [], []
    for record in records:
        text = str(record.input)
        for sentence, spans in sentences(text, salient_spans(text, record.cell or ())):
            if not spans:
                summary.notes[_NO_SPAN] += 1
                continue
            ids, edges = encoder.edges(sentence, [offset for span in spans for offset in span])
            found = [
                (first, min(stop + more, len(ids)))
                for (first, _), (stop, more) in zip(edges[::2], edges[1::2], strict=True)
            ]
            kept = [span for span in found if 0 < span[1] - span[0] <= LONGEST_SPAN]
            summary.notes += Counter({_TOO_LONG: len(found) - len(kept)})
            if kept:
                rows.append({"ids": ids, "spans": np.ravel(kept).tolist()})
                texts.append(sentence)
    summary.input_lengths = Counter(str(len(row["ids"])) for row in rows)
    summary.cut_inputs = sum(len(row["ids"]) >= form.input_limit for row in rows)
    summary.unknown_chars = tokenizers.unknown_chars(texts, (row["ids"] for row in rows))
    content = "".join(f"{record.input}\x1f{record.cell or ''}\x1e" for record in records).encode()
    return Encoded(pa.RecordBatch.from_pylist(rows, _SCHEMA), summary, content)


class SalientSentences(Examples):
    """Cached sentences. The seed, the epoch and the index choose the span, and a long one is cut around it."""

    def __init__(self, stored: Stored, limit: int, sentinel: int, eos_id: int, seed: int) -> None:
        self._arguments = stored, limit, sentinel, eos_id, seed
        self._stored, self._limit, self._sentinel, self._eos_id, self._seed = self._arguments
        self._columns = lru_cache(OPEN_BATCHES)(lambda at: [ListColumn(each) for each in stored.batches[at].columns])

    def __reduce__(self) -> tuple[object, ...]:
        return SalientSentences, self._arguments

    def __len__(self) -> int:
        return len(self._stored)

    def _parts(self, indices: np.ndarray, epoch: int) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """What is kept before each span, the span, and what is kept after it."""
        found, room = [], self._limit - 2
        for index, at, row in zip(
            indices.tolist(), *(each.tolist() for each in self._stored.locate(indices)), strict=True
        ):
            ids, spans = (column[row] for column in self._columns(at))
            first, stop = spans.reshape(-1, 2)[derive_seed(self._seed, "salient", epoch, index) % (len(spans) // 2)]
            before = min(first, max(room // 2, room - (len(ids) - stop)))
            found.append((ids[first - before : first], ids[first:stop], ids[stop : stop + room - before]))
        return found

    def sizes(self, indices: np.ndarray, epoch: int) -> np.ndarray:
        found = [
            (len(before) + len(after), len(span), len(span)) for before, span, after in self._parts(indices, epoch)
        ]
        return np.array(found, dtype=np.int64).reshape(-1, 3) + 2

    def longest(self) -> tuple[int, int]:
        inputs = max(int(np.diff(each["ids"].offsets).max(initial=0)) for each in self._stored.batches)
        spans = max(
            int(np.diff(each["spans"].values.to_numpy().reshape(-1, 2)).max(initial=0)) for each in self._stored.batches
        )
        return min(inputs + 1, self._limit), spans + 2

    def take(self, indices: np.ndarray, epoch: int) -> list[Example]:
        mark, end = [self._sentinel], [self._eos_id]
        return [
            Example(np.concatenate([before, mark, after, end]), np.concatenate([mark, span, end]))
            for before, span, after in self._parts(indices, epoch)
        ]
