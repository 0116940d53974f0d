"""What all ways from records to token ids share: hashes, runs of records, and a tokenizer for each thread."""

import copy
import hashlib
import json
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from datamodules.encoding.windows import Windowing
from datamodules.sources.record import Record

_RUN_RECORDS = 2048
_RUN_CHARACTERS = 2**19
# ASCII's separators of groups, records and units, which ordinary text does not hold.
_BETWEEN_TARGETS = "\x1d"
_AFTER_RECORD = "\x1e"
_BETWEEN_FIELDS = "\x1f"


def input_hash(text: str | list[str]) -> int:
    """Return a 64-bit hash that is the same for inputs that differ only in case or spacing."""
    words = text.casefold().split() if isinstance(text, str) else text
    digest = hashlib.blake2b(" ".join(words).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little")


def row_hash(text: str, pair: str | None) -> int:
    """Return the `input_hash` of a row's whole input. Both texts of a pair count, and where the first one ends."""
    return input_hash(f"{text} \0 {pair}" if pair else text)


def in_runs(records: Iterable[Record]) -> Iterator[list[Record]]:
    """Group records into runs, so that a tokenizer call is long enough to be fast and short enough to fit."""
    run: list[Record] = []
    characters = 0
    pair_characters = 0
    for record in records:
        # The questions on one passage share its tokens, so it counts once and they stay together.
        has_new_pair = not run or record.pair != run[-1].pair
        is_full = len(run) >= _RUN_RECORDS or characters >= _RUN_CHARACTERS
        if is_full or (has_new_pair and pair_characters >= _RUN_CHARACTERS):
            yield run
            run = []
            characters = 0
            pair_characters = 0
        run.append(record)
        characters += len(record.input) + sum(map(len, record.targets))
        if has_new_pair:
            pair_characters += len(record.pair or "")
    if run:
        yield run


def content_of(records: Sequence[Record]) -> bytes:
    """Return the text of records without where they came from. Stored fingerprints are hashes of this."""
    lines = []
    for record in records:
        pair = record.pair or ""
        targets = _BETWEEN_TARGETS.join(record.targets)
        lines.append(f"{record.input}{_BETWEEN_FIELDS}{pair}{_BETWEEN_FIELDS}{targets}{_AFTER_RECORD}")
    return "".join(lines).encode()


def count_lengths(lengths: Iterable[int]) -> Counter[str]:
    """Count lengths in the form in which a `Summary` keeps them."""
    return Counter(map(str, lengths))


def tokenizer_digest(tokenizer: Any) -> str:
    """Return a hash of all that decides how the tokenizer cuts a text."""
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if backend:
        # Each call leaves its truncation and padding behind in the backend, so those must not count.
        state = json.loads(backend.to_str()) | {"truncation": None, "padding": None}
    else:
        state = _python_tokenizer_state(tokenizer)
    traits = [
        type(tokenizer).__name__,
        tokenizer.model_input_names,
        tokenizer.truncation_side,
        tokenizer.split_special_tokens,
    ]
    languages = [getattr(tokenizer, "src_lang", None), getattr(tokenizer, "tgt_lang", None)]
    description = json.dumps([state, traits, languages], sort_keys=True)
    return hashlib.sha256(description.encode()).hexdigest()


def _python_tokenizer_state(tokenizer: Any) -> dict[str, Any]:
    """Describe a tokenizer that has no Rust backend. Its files count, since the vocabulary lacks merges and scores."""
    file_digests = []
    for name in tokenizer.vocab_files_names:
        file = tokenizer.init_kwargs.get(name)
        if file and Path(file).is_file():
            file_digests.append(hashlib.sha256(Path(file).read_bytes()).hexdigest())
    switches = {name: value for name, value in tokenizer.init_kwargs.items() if isinstance(value, bool)}
    return {"vocabulary": tokenizer.get_vocab(), "settings": switches, "files": file_digests}


class ThreadLocalTokenizer:
    """Gives each thread a tokenizer of its own, and finds the characters that it has no token for."""

    def __init__(self, tokenizer: Any) -> None:
        self._original = tokenizer
        self._local = threading.local()
        self._is_unknown: dict[str, bool] = {}

    def get(self) -> Any:
        """Return this thread's copy. A call changes a tokenizer's settings, and so is not thread-safe."""
        if not hasattr(self._local, "tokenizer"):
            self._local.tokenizer = copy.deepcopy(self._original)
        return self._local.tokenizer

    def unknown_chars(self, texts: Iterable[str], ids_of_texts: Iterable[Sequence[int]]) -> Counter[str]:
        """Count, for each character that becomes the unknown token, the texts that hold it."""
        tokenizer = self.get()
        unknown_id = tokenizer.unk_token_id
        counts = Counter[str]()
        for text, ids in zip(texts, ids_of_texts, strict=True):
            if unknown_id not in ids:
                continue
            characters = set(text)
            for character in characters - self._is_unknown.keys():
                character_ids = tokenizer(character, add_special_tokens=False)["input_ids"]
                self._is_unknown[character] = unknown_id in character_ids
            counts.update(character for character in sorted(characters) if self._is_unknown[character])
        return counts


@dataclass(frozen=True)
class RowFormat:
    """How a row becomes tokens. Its `repr` is part of the cache's key.

    Attributes:
        prefix: The text to put before each input.
        input_limit: The most tokens of an input.
        target_limit: The most tokens of a target. With None, targets are not tokenised.
        as_text: The ids of the special tokens that are ordinary text where a text spells them.
        windowing: How a longer input is cut into windows. With None it is truncated.
    """

    prefix: str
    input_limit: int
    target_limit: int | None
    as_text: tuple[int, ...]
    windowing: Windowing | None = None
