"""A corpus as one stream of tokens, and the chunks that are cut from it."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain

import numpy as np
import pyarrow as pa

from datamodules.batch import Example
from datamodules.batching.examples import Examples
from datamodules.batching.plan import derive_seed
from datamodules.encoding.text import spelled_out
from datamodules.sources.reader import Record
from datamodules.tokens.cache import Encoded, Stored, Summary
from datamodules.tokens.corruption import SpanCorruption
from datamodules.tokens.tokenizing import ThreadLocalTokenizer, content_of

_SPELLED_OUT = "document(s) hold the text of a sentinel, pad or end token, which is read as ordinary text"
_PADDING_DROPPED = "pad token(s) are left out of the token ids"


def encode_documents(records: Sequence[Record], tokenizers: ThreadLocalTokenizer, sentinels: Sequence[int]) -> Encoded:
    """Join documents, whole, with an end-of-sequence token after each."""
    tokenizer = tokenizers.get()
    eos_id, pad_id = tokenizer.eos_token_id, tokenizer.pad_token_id
    reserved = {*sentinels, eos_id, pad_id}
    texts = [record.input for record in records if isinstance(record.input, str)]
    bare = {"add_special_tokens": False, "return_attention_mask": False, "return_token_type_ids": False}
    tokenised = tokenizer(texts, verbose=False, **bare)["input_ids"] if texts else []
    summary = Summary(rows=len(records), unknown_chars=tokenizers.unknown_chars(texts, tokenised))
    remaining = iter(tokenised)
    documents = []
    for record in records:
        if isinstance(record.input, str):
            ids = next(remaining)
            if not reserved.isdisjoint(ids):
                ids = spelled_out(ids, reserved, tokenizer)
                summary.notes[_SPELLED_OUT] += 1
        else:
            ids = [token_id for token_id in map(int, record.input) if token_id != pad_id]
            summary.notes += Counter({_PADDING_DROPPED: len(record.input) - len(ids)})
        documents.append(ids if ids[-1:] == [eos_id] else [*ids, eos_id])
    summary.input_lengths = Counter(str(len(ids)) for ids in documents)
    stream = np.fromiter(chain.from_iterable(documents), dtype=np.int32)
    return Encoded(pa.RecordBatch.from_pydict({"ids": stream}), summary, content_of(records))


class Chunks(Examples):
    """Consecutive runs of `length` tokens, corrupted by the seed and the epoch. The stream's remainder is not used."""

    has_one_size = True

    def __init__(self, stream: Stored, length: int, corruption: SpanCorruption, seed: int) -> None:
        self._stream, self._length, self._corruption, self._seed = stream, length, corruption, seed

    def __len__(self) -> int:
        return len(self._stream) // self._length

    def raw(self, index: int) -> np.ndarray:
        """A chunk before it is corrupted."""
        pieces = []
        at, end = index * self._length, (index + 1) * self._length
        while at < end:
            batch, offset = self._stream.locate(at)
            pieces.append(self._stream.batches[batch]["ids"].slice(offset, end - at).to_numpy())
            at += len(pieces[-1])
        return np.concatenate(pieces)

    def sizes(self, indices: np.ndarray, epoch: int) -> np.ndarray:
        inputs, targets = self.longest()
        return np.tile([inputs, targets, targets], (len(indices), 1))

    def longest(self) -> tuple[int, int]:
        return self._corruption.lengths(self._length)

    def take(self, indices: np.ndarray, epoch: int) -> list[Example]:
        return [
            Example(*self._corruption.corrupt(self.raw(index), derive_seed(self._seed, "spans", epoch, index)))
            for index in indices.tolist()
        ]
