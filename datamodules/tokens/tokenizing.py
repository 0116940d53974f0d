"""Records to token ids."""

import copy
import hashlib
import json
import re
import threading
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import pyarrow as pa

from datamodules.encoding.text import Encoding, TextEncoder
from datamodules.sources.reader import Record
from datamodules.tokens.cache import Encoded, Summary

_RUN_RECORDS = 2048
_RUN_CHARACTERS = 2**19
_SPELLED_OUT = (
    "row(s) spell a special token, which is read as ordinary text (one that is in --model.extra_tokens stays a token)"
)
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


def row_hash(text: str, pair: str | None) -> int:
    """Return the `input_hash` of a row's whole input. Both texts of a pair count, and where the first one ends."""
    return input_hash(f"{text} \0 {pair}" if pair else text)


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
            # Merges and piece scores are not in the vocabulary.
            "files": [
                hashlib.sha256(Path(file).read_bytes()).hexdigest()
                for name in tokenizer.vocab_files_names
                if (file := tokenizer.init_kwargs.get(name)) and Path(file).is_file()
            ],
        }
    traits = [type(tokenizer).__name__, tokenizer.model_input_names, tokenizer.truncation_side]
    traits.append(tokenizer.split_special_tokens)
    languages = [getattr(tokenizer, name, None) for name in ("src_lang", "tgt_lang")]
    return hashlib.sha256(json.dumps([state, traits, languages], sort_keys=True).encode()).hexdigest()


class ThreadLocalTokenizer:
    """A tokenizer for several threads, which also finds the characters that it has no token for."""

    def __init__(self, tokenizer: Any) -> None:
        self._original = tokenizer
        self._local = threading.local()
        self._unknown: dict[str, bool] = {}

    def get(self) -> Any:
        """This thread's copy: a call changes the tokenizer's settings, and so is not thread-safe."""
        if not hasattr(self._local, "tokenizer"):
            self._local.tokenizer = copy.deepcopy(self._original)
        return self._local.tokenizer

    def unknown_chars(self, texts: Iterable[str], ids: Iterable[Sequence[int]]) -> Counter[str]:
        """For each character that becomes the unknown token, the number of texts that hold it."""
        tokenizer, found = self.get(), Counter[str]()
        unknown_id = tokenizer.unk_token_id
        for text, tokens in zip(texts, ids, strict=True):
            if unknown_id in tokens:
                characters = set(text)
                for each in characters - self._unknown.keys():
                    self._unknown[each] = unknown_id in tokenizer(each, add_special_tokens=False)["input_ids"]
                found.update(character for character in sorted(characters) if self._unknown[character])
        return found


@dataclass(frozen=True)
class RowFormat:
    """The arguments of `TextEncoder` for both sides of a row. Without a limit, targets are not tokenised."""

    prefix: str
    input_limit: int
    target_limit: int | None
    as_text: tuple[int, ...]


def _comparable(text: str) -> str:
    """Without the differences that nobody would see: runs of spaces, invisible marks, and Unicode's twins."""
    if not text.isascii():
        text = "".join(each for each in unicodedata.normalize("NFKC", text) if unicodedata.category(each) != "Cf")
    return re.sub(" +", " ", text).strip()


def _count_altered(summary: Summary, records: Sequence[Record], targets: list[Encoding], tokenizer: Any) -> None:
    """Targets that no model could write, since their own tokens decode to something else."""
    marks, unknown_id = {*tokenizer(text_target="")["input_ids"], tokenizer.eos_token_id}, tokenizer.unk_token_id
    whole = [
        (record, [index for index in target.ids if index not in marks])
        for record, target in zip(records, targets, strict=True)
        if not target.truncated and unknown_id not in target.ids  # Those have warnings of their own.
    ]
    decoded = tokenizer.batch_decode([ids for _, ids in whole], clean_up_tokenization_spaces=False) if whole else []
    for (record, _), text in zip(whole, decoded, strict=True):
        if text != record.targets[0] and _comparable(text) != _comparable(record.targets[0]):
            summary.altered_targets += 1
            shown = f"{record.place}: {record.targets[0][:80]!r} comes back as {text[:80]!r}"
            summary.first_altered = summary.first_altered or shown


def encode_rows(records: Sequence[Record], tokenizers: ThreadLocalTokenizer, form: RowFormat) -> Encoded:
    """Tokenise inputs, and the first target of each record where targets have a limit."""
    tokenizer, inputs = tokenizers.get(), [cast(str, record.input) for record in records]
    pairs = [record.pair or "" for record in records]
    paired = any(record.pair is not None for record in records)
    texts = [form.prefix + text for text in inputs]
    encoded = TextEncoder(tokenizer, form.input_limit, form.as_text)(texts, pairs if paired else None)
    summary = Summary(
        rows=len(records),
        input_lengths=Counter(str(each.length) for each in encoded),
        cut_inputs=sum(each.truncated for each in encoded),
        unknown_chars=tokenizers.unknown_chars(map(str.__add__, texts, pairs), (each.ids for each in encoded)),
    )
    spelled = [each.spelled for each in encoded]
    nothing = [None] * len(records)
    target_ids: Sequence[list[int] | None] = nothing
    if form.target_limit is not None:
        texts = [record.targets[0] for record in records]
        targets = TextEncoder(tokenizer, form.target_limit, form.as_text, targets=True)(texts)
        target_ids = ids = [each.ids for each in targets]
        summary.target_lengths = Counter(str(each.length) for each in targets)
        summary.cut_targets = sum(each.truncated for each in targets)
        summary.unknown_chars += tokenizers.unknown_chars(texts, ids)
        spelled = [either or target.spelled for either, target in zip(spelled, targets, strict=True)]
        _count_altered(summary, records, targets, tokenizer)
    summary.notes += Counter({_SPELLED_OUT: sum(spelled)})
    columns = {
        "input": inputs,
        "pair": pairs if paired else nothing,
        "targets": [record.targets for record in records],
        "input_hash": [row_hash(text, pair) for text, pair in zip(inputs, pairs, strict=True)],
        "input_ids": [each.ids for each in encoded],
        "token_types": [each.types for each in encoded],
        "target_ids": target_ids,
    }
    return Encoded(pa.RecordBatch.from_pydict(columns, _SCHEMA), summary, content_of(records))
