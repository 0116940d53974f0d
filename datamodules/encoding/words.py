"""Words, and the overlapping windows that a model reads them in."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise
from typing import Any

import regex

from datamodules.encoding.text import TextEncoder
from datamodules.encoding.windows import Window, overlapping_cuts

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
LETTER = rf"[^\W{_UNSPACED}]"
"""Matches a letter or a digit of a script that has spaces between its words."""
_ONE_LETTER = regex.compile(LETTER)
_WORD = regex.compile(
    r"https?://[!-~]*[\w/]"
    r"|(?:\p{Lu}\.){2,}"  # U.S.
    rf"|(?<=\w)['’](?:s|re|ve|ll|d|m)\b"
    rf"|[@#]?{LETTER}+(?:(?:(?<=\d)[.,:](?=\d)|(?<=n)['’](?=t\b)){LETTER}+)*"
    r"|(?!\s)\X"
)
_PATTERN_OF_UNIT = {"words": _WORD, "spaces": regex.compile(r"\S+"), "characters": regex.compile(r"(?!\s)\X")}


class Worded(str):
    """A text that came as words, and knows their `spans`."""

    spans: list[tuple[int, int]]

    @classmethod
    def of(cls, text: Any, spans: Sequence[Sequence[int]]) -> "Worded":
        """Attach the start and the end of each word to a text."""
        worded = cls(text)
        worded.spans = [(start, end) for start, end in spans]
        return worded


@dataclass(frozen=True)
class WordSplitting:
    """How a tagger splits raw text into words. It is learned from the training data, and the model keeps it.

    Attributes:
        unit: With "words", a punctuation mark is a word, and so is each character of a script without spaces. With
            "spaces", only spaces part words. With "characters", each is a word.
        joiners: Marks such as a hyphen that do not part two words, and endings such as 's that stay with their word.
        prefixes: Beginnings that are cut off each word that has them.
        suffixes: The same for endings, such as Korean's particles.
    """

    unit: str = "words"
    joiners: tuple[str, ...] = ()
    prefixes: tuple[str, ...] = ()
    suffixes: tuple[str, ...] = ()

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any] | None) -> "WordSplitting":
        """Undo `as_stored`. An older model has stored nothing."""
        stored = stored or {}
        fields: dict[str, Any] = {name: tuple(value) for name, value in stored.items() if name != "unit"}
        return cls(unit=stored.get("unit", "words"), **fields)

    def as_stored(self) -> dict[str, Any]:
        """Return it as values that JSON can hold."""
        return {name: value if name == "unit" else list(value) for name, value in vars(self).items()}

    def split(self, text: str) -> list[tuple[int, int]]:
        """Return where each word begins and ends."""
        if isinstance(text, Worded):
            return text.spans
        words = [match.span() for match in _PATTERN_OF_UNIT[self.unit].finditer(text)]
        if any(joiner in text for joiner in self.joiners):
            words = self._joined(text, words)
        if self.prefixes or self.suffixes:
            words = [piece for start, end in words for piece in self._without_affixes(text[start:end], start)]
        return words

    def _joins(self, text: str, start: int, end: int) -> bool:
        """Return whether this piece is a joiner that stands right after a letter, and if it is a mark, before one."""
        if start == 0 or text[start:end] not in self.joiners or not _ONE_LETTER.match(text, start - 1):
            return False
        return end - start > 1 or bool(_ONE_LETTER.match(text, end))

    def _joined(self, text: str, pieces: list[tuple[int, int]]) -> list[tuple[int, int]]:
        words: list[tuple[int, int]] = []
        follows_mark = False
        for start, end in pieces:
            is_joiner = self._joins(text, start, end)
            if is_joiner or follows_mark:
                start, _ = words.pop()
            follows_mark = is_joiner and not text[end - 1].isalnum()
            words.append((start, end))
        return words

    def _without_affixes(self, word: str, start: int) -> Iterable[tuple[int, int]]:
        """Cut a word at each affix that fits, since only the model can tell which of them is meant."""
        cuts = {0, len(word)}
        if word.startswith(self.prefixes):
            cuts.update(len(prefix) for prefix in self.prefixes if word.startswith(prefix))
        if word.endswith(self.suffixes):
            cuts.update(len(word) - len(suffix) for suffix in self.suffixes if word.endswith(suffix))
        return pairwise(start + cut for cut in sorted(cuts))


class WordEncoder:
    """Tokenises words as `is_split_into_words` does with `add_prefix_space`. The arguments are `TextEncoder`'s."""

    def __init__(self, tokenizer: Any, limit: int, as_text: Collection[int] = ()) -> None:
        self._encoder = TextEncoder(tokenizer, limit, as_text)
        self._before, self._after = self._encoder.marks()
        self._room = max(1, limit - len(self._before) - len(self._after))
        self._unknown = [tokenizer.unk_token_id or 0]

    def __call__(self, texts: Sequence[Sequence[str]]) -> list[list[Window]]:
        """Return at least one window for each list of words. Each word is tagged in exactly one of them, in order."""
        distinct = list(set(chain.from_iterable(texts)))
        tokenised = self._encoder.pieces([f" {word}" for word in distinct])
        # An invisible word has no token, and still needs its tag.
        tokens = {word: ids[: self._room] or self._unknown for word, ids in zip(distinct, tokenised, strict=True)}
        return [self._windows([tokens[word] for word in words]) for words in texts]

    def _windows(self, words: list[list[int]]) -> list[Window]:
        """Cut the tokens of some words into windows. A window tags its own words, and reads the others as context."""
        offsets = [0, *accumulate(map(len, words))]
        windows = []
        for read, own in overlapping_cuts(offsets, self._room):
            ids = [*self._before, *chain.from_iterable(words[read.start : read.stop]), *self._after]
            first_tokens = [len(self._before) + offsets[word] - offsets[read.start] for word in own]
            windows.append(Window(ids or self._unknown, first_tokens))
        return windows
