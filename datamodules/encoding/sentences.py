"""Cuts a long text into sentences, each of which is a window. What stands between them is kept."""

import re
from collections.abc import Iterator
from itertools import pairwise

from datamodules.encoding.sliding import Slid
from datamodules.encoding.template import Part
from datamodules.encoding.text import TextEncoder
from datamodules.encoding.windows import Window

SENTENCE_END = re.compile(
    r"(?<!\b[A-Z])(?<!\b[MDSJ][rst])(?<!\bMrs)"  # Not after an initial or a short title.
    r"[.!?]{1,9}[\"'”’)]*\s+"
    r"(?![\sa-z\d])"  # Not before a small letter or a digit.
    r"|[。！？]|\n"
)
_LETTER = re.compile(r"[^\W\d_]")
# The translation of more would often pass the usual limit of new tokens.
_MAX_SENTENCE_TOKENS = 96
_SENTENCES_AT_ONCE = 256

Span = tuple[int, int]


def _is_wrapped_line(text: str, end: int) -> bool:
    """Return whether the line that ends here goes on in the next, as in a text that is wrapped at a fixed width."""
    return text[end - 1] == "\n" and text[end : end + 1].islower() and text[max(0, end - 3) : end].count("\n") == 1


def _stripped(text: str, start: int, end: int) -> Span:
    stretch = text[start:end]
    return end - len(stretch.lstrip()), start + len(stretch.rstrip())


def sentence_spans(text: str) -> list[Span]:
    """Return where each sentence begins and ends. A stretch without a letter, such as a list's number, is none."""
    ends = [match.end() for match in SENTENCE_END.finditer(text) if not _is_wrapped_line(text, match.end())]
    spans = []
    for start, end in pairwise([0, *ends, len(text)]):
        if _LETTER.search(text, start, end):
            spans.append(_stripped(text, start, end))
    last_start = spans.pop()[0] if spans else 0
    return [*spans, _stripped(text, last_start, len(text))]  # The last one takes all that is left.


def _halves(text: str, start: int, end: int) -> list[Span]:
    """Cut a stretch near its middle: after a mark if one is there, or else at a space."""
    third = (end - start) // 3
    middle = (start + end) // 2
    for separator in (". ", "। ", "; ", ", ", "，", " "):
        position = text.find(separator, start + third, end - third)
        if position >= 0:
            middle = position + len(separator)
            break
    halves = [_stripped(text, start, middle), _stripped(text, middle, end)]
    return [(half_start, half_end) for half_start, half_end in halves if half_start < half_end]


class _Sentences:
    """Encodes stretches of one field of an input, each between the parts that stand before and after that field."""

    def __init__(self, encoder: TextEncoder, parts: list[Part]) -> None:
        fields = [number for number, part in enumerate(parts) if part.kind != "words"]
        longest = max(fields, key=lambda number: len(parts[number].text))
        self.text = parts[longest].text
        self._before = "".join(part.text for part in parts[:longest])
        self._after = "".join(part.text for part in parts[longest + 1 :])
        (empty,) = encoder([self._before + self._after], count_all=False)
        self.fixed_length = empty.length
        self._encoder = encoder.with_limit(min(encoder.limit, self.fixed_length + _MAX_SENTENCE_TOKENS))

    def encode(self, spans: list[Span]) -> Iterator[tuple[Span, list[int]]]:
        """Yield each span with its tokens. One that is too long is halved until its pieces fit."""
        for first in range(0, len(spans), _SENTENCES_AT_ONCE):
            some_spans = spans[first : first + _SENTENCES_AT_ONCE]
            sentences = [" ".join(self.text[start:end].splitlines()) for start, end in some_spans]
            texts = [self._before + sentence + self._after for sentence in sentences]
            encodings = self._encoder(texts, count_all=False)
            for (start, end), encoding in zip(some_spans, encodings, strict=True):
                if encoding.truncated and end - start > 1:
                    yield from self.encode(_halves(self.text, start, end))
                else:
                    yield (start, end), encoding.ids


def by_sentences(encoder: TextEncoder, parts: list[Part]) -> Slid | None:
    """Return a window for each sentence of the longest field, or None if the other parts leave it no room."""
    sentences = _Sentences(encoder, parts)
    if sentences.fixed_length + 1 >= encoder.limit:
        return None
    windows = []
    previous_end = 0
    for (start, end), ids in sentences.encode(sentence_spans(sentences.text)):
        windows.append(Window(ids, gap=sentences.text[previous_end:start]))
        previous_end = end
    own_tokens = sum(len(window.ids) - sentences.fixed_length for window in windows)
    return Slid(windows, length=sentences.fixed_length + own_tokens)
