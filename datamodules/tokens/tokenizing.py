"""Records to token ids."""

import copy
import hashlib
import json
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from datamodules.sources.reader import Record
from datamodules.tokens.cache import Encoded, Summary

_RUN_RECORDS = 2048
_RUN_CHARACTERS = 2**19
_SCHEMA = pa.schema(
    {
        "input": pa.string(),
        "pair": pa.string(),
        "targets": pa.list_(pa.string()),
        "input_hash": pa.uint64(),
        "input_ids": pa.list_(pa.int32()),
        "token_types": pa.list_(pa.int8()),
        "target_ids": pa.list_(pa.int32()),
    }
)


def input_hash(text: str | list[str]) -> int:
    """64 bits that are the same for inputs that differ only in case or spacing."""
    words = text.casefold().split() if isinstance(text, str) else text
    return int.from_bytes(hashlib.blake2b(" ".join(words).encode(), digest_size=8).digest(), "little")


def in_runs(records: Iterable[Record]) -> Iterator[list[Record]]:
    """Group records so that a tokenizer call is long enough to be fast and short enough to fit."""
    run: list[Record] = []
    size = 0
    for record in records:
        run.append(record)
        size += len(record.input) + sum(map(len, record.targets))
        if len(run) >= _RUN_RECORDS or size >= _RUN_CHARACTERS:
            yield run
            run, size = [], 0
    if run:
        yield run


def content_of(records: Sequence[Record]) -> bytes:
    """The text of records, without where they came from."""
    return "".join(f"{r.input}\x1f{r.pair or ''}\x1f{chr(29).join(r.targets)}\x1e" for r in records).encode()


def tokenizer_digest(tokenizer: Any) -> str:
    """A hash of all that decides how the tokenizer cuts a text."""
    if backend := getattr(tokenizer, "backend_tokenizer", None):
        # Each call leaves its truncation and padding behind in the backend.
        state = json.loads(backend.to_str()) | {"truncation": None, "padding": None}
    else:
        state = {
            "vocabulary": tokenizer.get_vocab(),
            "settings": {k: v for k, v in tokenizer.init_kwargs.items() if isinstance(v, bool)},
        }
    traits = [type(tokenizer).__name__, tokenizer.model_input_names, tokenizer.truncation_side]
    languages = [getattr(tokenizer, name, None) for name in ("src_lang", "tgt_lang")]
    return hashlib.sha256(json.dumps([state, traits, languages], sort_keys=True).encode()).hexdigest()


class Speller:
    """A tokenizer for several threads, which also finds the characters that it cannot spell."""

    def __init__(self, tokenizer: Any) -> None:
        self._original = tokenizer
        self._local = threading.local()
        self._unknown: dict[str, bool] = {}

    @property
    def tokenizer(self) -> Any:
        """This thread's copy: a call changes the tokenizer's truncation, and so is not thread-safe."""
        if not hasattr(self._local, "tokenizer"):
            self._local.tokenizer = copy.deepcopy(self._original)
        return self._local.tokenizer

    def __call__(self, *texts: Any, **options: Any) -> Any:
        """Tokenise."""
        return self.tokenizer(*texts, return_attention_mask=False, verbose=False, **options)

    def unspelled(self, texts: Iterable[str], ids: Iterable[Sequence[int]]) -> Counter[str]:
        """For each character that becomes the unknown token, the number of texts that hold it."""
        unknown_id = self.tokenizer.unk_token_id
        found: Counter[str] = Counter()
        for text, tokens in zip(texts, ids, strict=True):
            if unknown_id in tokens:
                characters = set(text)
                for character in characters - self._unknown.keys():
                    self._unknown[character] = unknown_id in self(character, add_special_tokens=False)["input_ids"]
                found.update(character for character in sorted(characters) if self._unknown[character])
        return found


def _within(
    speller: Speller, texts: Mapping[str, list[str]], limit: int
) -> tuple[dict[str, list[list[int]]], list[int]]:
    """Tokenise, cutting what is over `limit`. Also returns the lengths before the cut."""
    tokens = dict(speller(**texts))
    lengths = [len(ids) for ids in tokens["input_ids"]]
    if long := [index for index, length in enumerate(lengths) if length > limit]:
        # The tokenizer does the cutting, because it knows which special tokens have to stay.
        cut = speller(
            **{name: [each[at] for at in long] for name, each in texts.items()}, truncation=True, max_length=limit
        )
        for name, column in tokens.items():
            for index, values in zip(long, cut[name], strict=True):
                column[index] = values
    return tokens, lengths


def encode_rows(
    records: Sequence[Record], speller: Speller, prefix: str, input_limit: int, target_limit: int | None
) -> Encoded:
    """Tokenise inputs, and the first target of each record unless `target_limit` is None."""
    inputs = [str(record.input) for record in records]
    pairs = [record.pair or "" for record in records]
    paired = any(record.pair is not None for record in records)
    texts = {"text": [prefix + text for text in inputs]} | ({"text_pair": pairs} if paired else {})
    tokens, lengths = _within(speller, texts, input_limit)
    summary = Summary(
        rows=len(records),
        input_lengths=Counter(map(str, lengths)),
        cut_inputs=sum(length > input_limit for length in lengths),
        unspelled=speller.unspelled(map(str.__add__, texts["text"], pairs), tokens["input_ids"]),
    )
    nothing = [None] * len(records)
    target_ids: Sequence[list[int] | None] = nothing
    if target_limit is not None:
        targets = [record.targets[0] for record in records]
        target_tokens, lengths = _within(speller, {"text_target": targets}, target_limit)
        target_ids = target_tokens["input_ids"]
        summary.target_lengths = Counter(map(str, lengths))
        summary.cut_targets = sum(length > target_limit for length in lengths)
        summary.unspelled += speller.unspelled(targets, target_tokens["input_ids"])
    columns = {
        "input": inputs,
        "pair": pairs if paired else nothing,
        "targets": [record.targets for record in records],
        "input_hash": [input_hash(text + " " + pair) for text, pair in zip(inputs, pairs, strict=True)],
        "input_ids": tokens["input_ids"],
        "token_types": tokens.get("token_type_ids", nothing),
        "target_ids": target_ids,
    }
    return Encoded(pa.RecordBatch.from_pydict(columns, _SCHEMA), summary, content_of(records))
