"""Windows: the stretches in which a model reads a text that is longer than its limit."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

MOST_CHARACTERS = 5_000_000
"""The longest text that is read in windows. War and Peace has 3.2 million characters."""

Windowing = Literal["overlapping", "passage", "sentences", "summaries", "spans"]
"""The stored name of the way in which a task cuts a long input. `window_kinds.py` describes each."""

_PIECE_CHARACTERS = 2**14


class Window(NamedTuple):
    """As many tokens as the model reads at once.

    Attributes:
        ids: The tokens, with the tokenizer's special tokens around them.
        first_tokens: For a tagger, the position of the first token of each word that this window tags.
        types: For a pair of texts, the side that each token belongs to, if the model is told so.
        gap: For a sentence, what stands between it and the sentence before, such as the end of a paragraph.
        token_spans: For a question on a passage, an array of `[tokens, 2]`: the characters of the passage at which each
            token begins and ends. Both are 0 for the other tokens.
    """

    ids: list[int]
    first_tokens: Sequence[int] = ()
    types: list[int] | None = None
    gap: str = ""
    token_spans: Any = None


class Cut(NamedTuple):
    """The units of a text, which are words or tokens, that are in one window.

    Attributes:
        read: All of them.
        own: Those that are at least an eighth of a window away from where the text was cut. Each unit is the own of
            exactly one window.
    """

    read: range
    own: range


def overlapping_cuts(offsets: Sequence[int], room: int) -> Iterator[Cut]:
    """Cut units into at least one window of up to `room` tokens. Neighbours overlap by a quarter.

    `offsets` has the number of tokens before each unit, and then the number of all. No unit is longer than `room`.
    """
    unit_count = len(offsets) - 1
    if unit_count == 0:
        yield Cut(read=range(0), own=range(0))
    margin = room // 8
    own_start = 0
    while own_start < unit_count:
        first_unit_tokens = offsets[own_start + 1] - offsets[own_start]
        left_context = min(room - first_unit_tokens, margin)
        start = bisect_left(offsets, offsets[own_start] - left_context)
        end = bisect_right(offsets, offsets[start] + room) - 1
        own_end = end
        if end < unit_count:
            before_margin = bisect_right(offsets, offsets[end] - margin) - 1
            own_end = max(before_margin, own_start + 1)
        yield Cut(read=range(start, end), own=range(own_start, own_end))
        own_start = own_end


def in_pieces(text: str) -> Iterator[str]:
    """Yield a text in pieces that are tokenised in little memory. A tokenizer takes a hundred bytes a character.

    A cut before a space changes no token. Where no space is near, as in Chinese, it changes only the nearest ones.
    """
    start = 0
    while len(text) - start > 2 * _PIECE_CHARACTERS:
        space = text.find(" ", start + _PIECE_CHARACTERS, start + 2 * _PIECE_CHARACTERS)
        end = space if space >= 0 else start + _PIECE_CHARACTERS
        yield text[start:end]
        start = end
    yield text[start:]


def length_fault(text: str, pair: str | None = None) -> str | None:
    """Say that an input is too long to be read in windows, if it is. The words follow the name of the input."""
    characters = len(text) + len(pair or "")
    if characters <= MOST_CHARACTERS:
        return None
    return f"has {characters:,} characters, and at most {MOST_CHARACTERS:,} are read in windows. Split it"
