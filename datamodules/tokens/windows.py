"""Texts with a tag for each word, in the cache and as examples."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import chain

import numpy as np
import pyarrow as pa

from datamodules.batch import IGNORE, Example
from datamodules.batching.examples import Examples
from datamodules.encoding.words import WordEncoder, split_words
from datamodules.sources.reader import Record
from datamodules.tokens.cache import Encoded, Stored, Summary
from datamodules.tokens.rows import OPEN_BATCHES, ListColumn
from datamodules.tokens.tokenizing import RowFormat, ThreadLocalTokenizer, content_of, input_hash

_NUMBERS = pa.list_(pa.int32())
_SCHEMA = pa.schema(
    {
        "input": pa.string(),
        "input_hash": pa.uint64(),
        "word_spans": _NUMBERS,
        "tags": pa.list_(pa.string()),
        "windows": pa.list_(_NUMBERS),
        "first_tokens": pa.list_(_NUMBERS),
    }
)


def encode_words(records: Sequence[Record], tokenizers: ThreadLocalTokenizer, form: RowFormat) -> Encoded:
    """Tokenise each text into its windows. A record's targets are its tags."""
    texts = [str(record.input) for record in records]
    spans = [split_words(text) if each.words is None else each.words for text, each in zip(texts, records, strict=True)]
    words = [[text[start:end] for start, end in found] for text, found in zip(texts, spans, strict=True)]
    windows = WordEncoder(tokenizers.get(), form.input_limit, form.as_text)(words)
    ids = [[window.ids for window in each] for each in windows]
    summary = Summary(
        rows=len(records),
        input_lengths=Counter(str(len(each)) for each in chain.from_iterable(ids)),
        unknown_chars=tokenizers.unknown_chars(texts, (list(chain.from_iterable(each)) for each in ids)),
    )
    columns = {
        "input": texts,
        "input_hash": list(map(input_hash, texts)),
        "word_spans": [list(chain.from_iterable(each)) for each in spans],
        "tags": [record.targets for record in records],
        "windows": ids,
        "first_tokens": [[window.first_tokens for window in each] for each in windows],
    }
    return Encoded(pa.RecordBatch.from_pydict(columns, _SCHEMA), summary, content_of(records))


class _Columns:
    """One record batch. Its words are in the same order in `first_tokens` and in `tags`."""

    def __init__(self, batch: pa.RecordBatch, tag_ids: Mapping[str, int] | None) -> None:
        self.texts, self.word_spans = batch["input"], ListColumn(batch["word_spans"])
        self.first_windows = batch["windows"].offsets.to_numpy()
        self.ids, self.first_tokens = ListColumn(batch["windows"].values), ListColumn(batch["first_tokens"].values)
        tags = batch["tags"].values.dictionary_encode()
        known = np.array([(tag_ids or {})[tag] for tag in tags.dictionary.to_pylist()], dtype=np.int64)
        self._tags = None if tag_ids is None else known[tags.indices.to_numpy()]

    def window(self, at: int) -> Example:
        window = Example(self.ids[at], first_tokens=self.first_tokens[at])
        if self._tags is not None:
            window.token_labels = np.full(len(window.input_ids), IGNORE)
            window.token_labels[window.first_tokens] = self._tags[self.first_tokens.place(at)]
        return window


class WindowExamples(Examples):
    """To train on, each window is an example. To score or predict, each text is one, with all of its windows."""

    def __init__(self, stored: Stored, tag_ids: Mapping[str, int] | None, by_window: bool) -> None:
        self._stored, self._tag_ids, self._by_window = stored, tag_ids, by_window
        self._columns = lru_cache(OPEN_BATCHES)(lambda at: _Columns(stored.batches[at], tag_ids))
        self._starts = np.cumsum([0, *(len(each["windows"].values if by_window else each) for each in stored.batches)])

    def __reduce__(self) -> tuple[object, ...]:
        return WindowExamples, (self._stored, self._tag_ids, self._by_window)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def _locate(self, indices: np.ndarray) -> list[tuple[_Columns, int, int]]:
        """For each example its record batch, its place there, and that of its first window."""
        batches = self._starts.searchsorted(indices, side="right") - 1
        found = zip(map(self._columns, batches.tolist()), (indices - self._starts[batches]).tolist(), strict=True)
        return [(columns, at, at if self._by_window else columns.first_windows[at]) for columns, at in found]

    def sizes(self, indices: np.ndarray, epoch: int) -> np.ndarray:
        found = [(len(each.ids[at]), 0, len(each.first_tokens[at])) for each, _, at in self._locate(indices)]
        return np.array(found, dtype=np.int64).reshape(-1, 3)

    def longest(self) -> tuple[int, int]:
        return max(int(np.diff(batch["windows"].values.offsets).max()) for batch in self._stored.batches), 0

    def take(self, indices: np.ndarray, epoch: int) -> list[Example]:
        examples = []
        for columns, row, at in self._locate(indices):
            examples.append(example := columns.window(at))
            if not self._by_window:
                example.text, example.word_spans = columns.texts[row].as_py(), columns.word_spans[row].reshape(-1, 2)
                example.overflow = [columns.window(later) for later in range(at + 1, columns.first_windows[row + 1])]
        return examples
