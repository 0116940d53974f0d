"""Words, and the overlapping windows that a model reads them in. Every exported tagger has this file."""

from collections.abc import Collection, Sequence
from itertools import accumulate, chain
from typing import Any, NamedTuple

import regex

from datamodules.encoding.text import TextEncoder

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTERS = rf"[^\W{_UNSPACED}]"
_WORD = regex.compile(
    r"https?://[!-~]*[\w/]"
    r"|(?:\p{Lu}\.){2,}"  # U.S.
    rf"|(?<=\w)['’](?:s|re|ve|ll|d|m)\b"
    rf"|[@#]?{_LETTERS}+(?:(?:(?<=\d)[.,:](?=\d)|(?<=n)['’](?=t\b)){_LETTERS}+)*"
    r"|(?!\s)\X"
)


class Worded(str):
    """A text that came as words, and knows their `spans`."""

    spans: list[tuple[int, int]]

    @classmethod
    def of(cls, text: Any, spans: Sequence[Sequence[int]]) -> "Worded":
        worded = cls(text)
        worded.spans = [(start, end) for start, end in spans]
        return worded


def split_words(text: str) -> list[tuple[int, int]]:
    """Where each word begins and ends. Punctuation is a word, as is each character of a script without spaces."""
    return text.spans if isinstance(text, Worded) else [match.span() for match in _WORD.finditer(text)]


class Window(NamedTuple):
    """Tokens with their marks, and the place among them of the first token of each word that this window tags."""

    ids: list[int]
    first_tokens: list[int]


class WordEncoder:
    """Tokenises words as `is_split_into_words` does with `add_prefix_space`. The arguments are `TextEncoder`'s."""

    def __init__(self, tokenizer: Any, limit: int, as_text: Collection[int] = ()) -> None:
        self._encoder = TextEncoder(tokenizer, limit, as_text)
        self._before, self._after = self._encoder.marks()
        self._room = max(1, limit - len(self._before) - len(self._after))
        self._unknown = [tokenizer.unk_token_id or 0]

    def __call__(self, texts: Sequence[Sequence[str]]) -> list[list[Window]]:
        """The windows of each list of words: at least one. Each word is tagged in exactly one of them, in order."""
        distinct = list(set(chain.from_iterable(texts)))
        split = self._encoder.pieces([f" {word}" for word in distinct])
        # An invisible word has no token, and still needs its tag.
        pieces = {word: ids[: self._room] or self._unknown for word, ids in zip(distinct, split, strict=True)}
        return [self._windows([pieces[word] for word in words]) for words in texts]

    def _windows(self, words: list[list[int]]) -> list[Window]:
        """Windows overlap by a quarter. A word is tagged where it is at least an eighth of a window from a cut."""
        starts, margin = [0, *accumulate(map(len, words))], self._room // 8
        windows, tagged = list[Window](), 0
        while tagged < len(words) or not windows:
            first, end = tagged, min(tagged + 1, len(words))
            left = min(self._room - (starts[end] - starts[tagged]), margin)
            while first and starts[tagged] - starts[first - 1] <= left:
                first -= 1
            while end < len(words) and starts[end + 1] - starts[first] <= self._room:
                end += 1
            last = end
            while end < len(words) and last > tagged + 1 and starts[end] - starts[last] < margin:
                last -= 1
            ids = [*self._before, *chain.from_iterable(words[first:end]), *self._after]
            places = [len(self._before) + starts[word] - starts[first] for word in range(tagged, last)]
            windows.append(Window(ids or self._unknown, places))
            tagged = last
        return windows
