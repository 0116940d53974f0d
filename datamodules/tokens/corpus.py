"""A corpus as one stream of tokens, and the chunks that are cut from it."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from datamodules.batch import Example, Unigram
from datamodules.batching.examples import Examples, sizes_array
from datamodules.batching.plan import derive_seed
from datamodules.encoding.special_tokens import spelled_out
from datamodules.sources.record import Record
from datamodules.tokens.cache import Encoded, Stored, Summary
from datamodules.tokens.corruption import Corruption
from datamodules.tokens.tokenizing import ThreadLocalTokenizer, content_of, count_lengths

_TOKENS_TO_COUNT = 2**24
_SPELLED_OUT = "document(s) hold the text of a sentinel, pad or end token, which is read as ordinary text"
_PADDING_DROPPED = "pad token(s) are left out of the token ids"


def _tokenise_whole(texts: list[str], tokenizer: Any) -> list[list[int]]:
    """Return all tokens of each text, with no special token added."""
    if not texts:
        return []
    encoded = tokenizer(
        texts,
        add_special_tokens=False,
        return_attention_mask=False,
        return_token_type_ids=False,
        verbose=False,  # Or it warns of each text that is longer than the model.
    )
    return encoded["input_ids"]


def encode_documents(records: Sequence[Record], tokenizers: ThreadLocalTokenizer, sentinels: Sequence[int]) -> Encoded:
    """Join whole documents into one column of tokens, with an end token after each. A record may hold token ids."""
    tokenizer = tokenizers.get()
    eos_id = tokenizer.eos_token_id
    pad_id = tokenizer.pad_token_id
    reserved_ids = {*sentinels, eos_id, pad_id}
    texts = [record.input for record in records if isinstance(record.input, str)]
    ids_of_texts = _tokenise_whole(texts, tokenizer)
    summary = Summary(rows=len(records), unknown_chars=tokenizers.unknown_chars(texts, ids_of_texts))

    remaining_texts = iter(ids_of_texts)
    documents = []
    for record in records:
        if isinstance(record.input, str):
            ids = next(remaining_texts)
            if not reserved_ids.isdisjoint(ids):
                ids = spelled_out(ids, reserved_ids, tokenizer)
                summary.note(_SPELLED_OUT)
        else:
            ids = [token_id for token_id in map(int, record.input) if token_id != pad_id]
            summary.note(_PADDING_DROPPED, len(record.input) - len(ids))
        if not ids or ids[-1] != eos_id:
            ids = [*ids, eos_id]
        documents.append(ids)
    summary.input_lengths = count_lengths(map(len, documents))
    stream = np.fromiter(chain.from_iterable(documents), dtype=np.int32)
    return Encoded(pa.RecordBatch.from_pydict({"ids": stream}), summary, content_of(records))


def unigram_of(stream: Stored, vocabulary_size: int, eos_id: int) -> Unigram:
    """Count the tokens of a stream, or of evenly spaced parts of a long one."""
    stride = 1 + len(stream) // _TOKENS_TO_COUNT
    counts = np.zeros(vocabulary_size)
    for batch in stream.batches[::stride]:
        counts += np.bincount(batch["ids"].to_numpy(), minlength=vocabulary_size)
    counts[eos_id] = 0
    smoothed = counts + 1 / vocabulary_size  # A token may be only in a part that was not counted.
    return Unigram(losses=-np.log(smoothed / smoothed.sum()), commonest=int(counts.argmax()))


class Chunks(Examples):
    """Consecutive runs of `length` tokens, corrupted by the seed and the epoch. The stream's remainder is not used.

    Each example is given the `corpus` and the `unigram`.
    """

    def __init__(
        self, stream: Stored, length: int, corruption: Corruption, seed: int, corpus: int, unigram: Unigram | None
    ) -> None:
        self.has_one_size = corruption.has_one_size
        self._corpus = corpus
        self._unigram = unigram
        self._stream = stream
        self._length = length
        self._corruption = corruption
        self._seed = seed

    def __len__(self) -> int:
        return len(self._stream) // self._length

    def _raw_tokens(self, index: int) -> np.ndarray:
        """Return a chunk before it is corrupted. It may lie in several record batches."""
        pieces = []
        position = index * self._length
        end = position + self._length
        while position < end:
            batch_number, offset = self._stream.locate(position)
            piece = self._stream.batches[batch_number]["ids"].slice(offset, end - position).to_numpy()
            pieces.append(piece)
            position += len(piece)
        return np.concatenate(pieces)

    def sizes(self, indices: np.ndarray, epoch: int) -> np.ndarray:
        if self.has_one_size:
            input_length, target_length = self.longest()
            return np.tile([input_length, target_length, target_length], (len(indices), 1))
        lengths = (self._corruption.lengths(self._length, self._key(index, epoch)) for index in indices.tolist())
        return sizes_array([(input_length, target_length, target_length) for input_length, target_length in lengths])

    def _key(self, index: int, epoch: int) -> int:
        return derive_seed(self._seed, "spans", epoch, index)

    def longest(self) -> tuple[int, int]:
        return self._corruption.longest(self._length)

    def take(self, indices: np.ndarray, epoch: int) -> list[Example]:
        examples = []
        for index in indices.tolist():
            input_ids, target_ids = self._corruption.corrupt(self._raw_tokens(index), self._key(index, epoch))
            examples.append(Example(input_ids, target_ids, corpus=self._corpus, unigram=self._unigram))
        return examples
