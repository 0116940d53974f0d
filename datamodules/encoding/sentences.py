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
_SENTENCE_OR_QUOTE_END = re.compile(rf"[。！？]+[”’」』）]*|{SENTENCE_END.pattern}")
_ABBREVIATION = re.compile(r"\b(?:[a-z]\.[a-z]|Prof|Capt|Gen|Rev|Mme|Hr|Fr|Mt|vs|cf|bzw|z)\. \Z")
_LONGEST_ABBREVIATION = len("Prof. ")
_NEXT_WORD = re.compile(r"[ \t]*(?![a-z][.)] )(\w)")  # A list's "b) " is no word.
_LETTER = re.compile(r"[^\W\d_]")
# The translation of more would often pass the usual limit of new tokens.
_MAX_SENTENCE_TOKENS = 96
_SENTENCES_AT_ONCE = 256

Span = tuple[int, int]


def _goes_on(text: str, end: int) -> bool:
    """Return whether a sentence only seems to end here: after an abbreviation, or where its line is wrapped."""
    if _ABBREVIATION.search(text, max(0, end - _LONGEST_ABBREVIATION), end):
        return True
    is_after_empty_line = text.count("\n", max(0, end - len("\n\r\n")), end) > 1
    next_word = _NEXT_WORD.match(text, end)
    return next_word is not None and next_word[1].islower() and not is_after_empty_line


def _stripped(text: str, start: int, end: int) -> Span:
    stretch = text[start:end]
    return end - len(stretch.lstrip()), start + len(stretch.rstrip())


def sentence_spans(text: str) -> list[Span]:
    """Return where each sentence begins and ends. A stretch without a letter, such as a list's number, is none."""
    ends = [match.end() for match in _SENTENCE_OR_QUOTE_END.finditer(text) if not _goes_on(text, match.end())]
    spans = []
    for start, end in pairwise([0, *ends, len(text)]):
        if _LETTER.search(text, start, end):
            spans.append(_stripped(text, start, end))
    last_start = spans.pop()[0] if spans else 0
    return [*spans, _stripped(text, last_start, len(text))]  # The last one takes all that is left.


def _halves(text: str, start: int, end: int) -> list[Span]:
    """Cut a stretch near its middle: after a mark if one is there, or else at a space."""
    third = max(1, (end - start) // 3)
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
