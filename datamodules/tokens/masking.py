"""Documents for masked-LM, in the cache and as examples with BERT's masks (Devlin et al., 2019)."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np
import pyarrow as pa

from datamodules.batch import IGNORE, Example
from datamodules.batching.examples import Examples
from datamodules.batching.plan import derive_seed, random_bits
from datamodules.encoding.text import TextEncoder
from datamodules.sources.reader import Record
from datamodules.tokens.cache import Encoded, Stored, Summary
from datamodules.tokens.rows import OPEN_BATCHES, ListColumn
from datamodules.tokens.tokenizing import RowFormat, ThreadLocalTokenizer, content_of

_NO_TOKENS = "document(s) have no tokens, and are left out"


def encode_passages(records: Sequence[Record], tokenizers: ThreadLocalTokenizer, form: RowFormat) -> Encoded:
    """Cut each document into the fewest passages that fit, of like length and without marks. Nothing is lost."""
    encoder, texts = TextEncoder(tokenizers.get(), form.input_limit, form.as_text), [str(r.input) for r in records]
    room, documents = max(1, form.input_limit - sum(map(len, encoder.marks()))), encoder.pieces(texts)
    summary = Summary(
        rows=len(records),
        input_lengths=Counter(str(len(ids)) for ids in documents),
        unknown_chars=tokenizers.unknown_chars(texts, documents),
        notes=+Counter({_NO_TOKENS: documents.count([])}),
    )
    passages = [part for ids in filter(None, documents) for part in np.array_split(ids, -(-len(ids) // room))]
    batch = pa.RecordBatch.from_pydict({"ids": passages}, pa.schema({"ids": pa.list_(pa.int32())}))
    return Encoded(batch, summary, content_of(records))


def _word_starts(vocabulary: dict[str, int]) -> np.ndarray:
    """For each token id, whether it begins a word. WordPiece marks those that do not, and the others those that do."""
    starts = np.ones(max(vocabulary.values()) + 1, dtype=bool)
    is_word_piece = any(token.startswith("##") and token[2:].isalpha() for token in vocabulary)
    for token, index in vocabulary.items():
        is_rest = token.startswith("##") if is_word_piece else token[0] not in "Ġ▁Ċ" and any(map(str.isalnum, token))
        starts[index] = not is_rest
    return starts


@dataclass(frozen=True)
class Masking:
    """Chooses tokens to predict. Of those, 80% become the mask token, 10% a random token, and 10% stay.

    Attributes:
        marks: The tokens before and after each passage.
        ordinary: The ids that a random token is drawn from.
        word_starts: For whole words, whether each token id begins one.
    """

    probability: float
    mask_id: int
    marks: tuple[list[int], list[int]]
    ordinary: np.ndarray
    word_starts: np.ndarray | None

    @classmethod
    def of(cls, tokenizer: Any, probability: float, whole_words: bool) -> Self:
        vocabulary = tokenizer.get_vocab()
        ordinary = np.setdiff1d(list(vocabulary.values()), tokenizer.all_special_ids)
        starts = _word_starts(vocabulary) if whole_words else None
        return cls(probability, tokenizer.mask_token_id, TextEncoder(tokenizer, 0).marks(), ordinary, starts)

    def chosen(self, ids: np.ndarray, key: int) -> np.ndarray:
        """The places to predict, at least one. They depend on `key` and on nothing else that is random."""
        bits = random_bits(np.arange(len(ids) + 1), key)
        # Rounded up by chance, so that short texts too have the share that was asked for.
        wanted = max(1, int(self.probability * len(ids) + int(bits[-1]) / 2**64))
        if self.word_starts is None:
            return np.sort(bits[:-1].argsort()[:wanted])
        edges = np.union1d(np.flatnonzero(self.word_starts[ids]), [0, len(ids)]).tolist()
        order, places = bits[: len(edges) - 1].argsort().tolist(), list[int]()
        for word in order:
            if len(places) + edges[word + 1] - edges[word] <= wanted:
                places += range(edges[word], edges[word + 1])
        return np.sort(places or range(edges[order[0]], edges[order[0] + 1]))

    def example(self, ids: np.ndarray, key: int) -> Example:
        places = self.chosen(ids, key) + len(self.marks[0])
        inputs = np.concatenate([self.marks[0], ids, self.marks[1]]).astype(np.int64)
        labels = np.full(len(inputs), IGNORE)
        labels[places] = inputs[places]
        draws, tenths = np.divmod(random_bits(places, derive_seed(key, "replacement")), np.uint64(10))
        others = np.where(tenths == 8, self.ordinary[draws % np.uint64(len(self.ordinary))], inputs[places])
        inputs[places] = np.where(tenths < 8, self.mask_id, others)
        return Example(inputs, token_labels=labels, label_share=self.probability)


class MaskedPassages(Examples):
    """Cached passages, masked by the seed, the epoch and their index."""

    def __init__(self, stored: Stored, masking: Masking, seed: int) -> None:
        self._stored, self._masking, self._seed = stored, masking, seed
        self._column = lru_cache(OPEN_BATCHES)(lambda at: ListColumn(stored.batches[at]["ids"]))
        self._marks = sum(map(len, masking.marks))

    def __reduce__(self) -> tuple[object, ...]:
        return MaskedPassages, (self._stored, self._masking, self._seed)

    def __len__(self) -> int:
        return len(self._stored)

    def _passages(self, indices: np.ndarray, epoch: int) -> list[tuple[np.ndarray, int]]:
        places = zip(indices.tolist(), *(each.tolist() for each in self._stored.locate(indices)), strict=True)
        return [(self._column(at)[row], derive_seed(self._seed, "masks", epoch, index)) for index, at, row in places]

    def sizes(self, indices: np.ndarray, epoch: int) -> np.ndarray:
        passages, chosen = self._passages(indices, epoch), self._masking.chosen
        found = [(len(ids) + self._marks, 0, len(chosen(ids, key))) for ids, key in passages]
        return np.array(found, dtype=np.int64).reshape(-1, 3)

    def longest(self) -> tuple[int, int]:
        return max(int(np.diff(each["ids"].offsets).max(initial=0)) for each in self._stored.batches) + self._marks, 0

    def take(self, indices: np.ndarray, epoch: int) -> list[Example]:
        return [self._masking.example(*passage) for passage in self._passages(indices, epoch)]
