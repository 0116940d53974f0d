"""Finds where an answer stands in its passage, when its offset is right, wrong or absent."""

import re
import unicodedata
from typing import NamedTuple

import regex

from datamodules.encoding.answers import words_of
from datamodules.encoding.words import LETTER
from datamodules.sources.answers import GivenAnswer
from datamodules.sources.cells import BadRowError

MENDED = "answer(s) have an offset that misses their text, and are taken where that text stands nearest"
REPEATED = (
    "answer(s) have no offset and stand more than once in their passage, and are taken where most words of the "
    "question are near"
)
INSIDE_WORD = "answer(s) have no offset and stand only inside a longer word, where they are taken"

_TWO_LETTERS = regex.compile(f"{LETTER}{{2}}")
_NEAR_CHARACTERS = 150

Span = tuple[int, int]


class AnswerPlace(NamedTuple):
    """The characters of a passage that are its answer, and what the user should hear of how they were found."""

    start: int
    end: int
    note: str = ""


def _cuts_word(passage: str, span: Span) -> bool:
    return any(edge > 0 and _TWO_LETTERS.match(passage, edge - 1) for edge in span)


def _occurrences(text: str, passage: str, as_written: bool) -> list[Span]:
    """Return where a text stands. Without `as_written`, case, spacing and the form of accents may differ."""
    if as_written:
        pattern = re.compile(re.escape(text))
    else:
        forms = dict.fromkeys([text, unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)])
        pattern = re.compile("|".join(r"\s+".join(map(re.escape, form.split())) for form in forms), re.IGNORECASE)
    return [match.span() for match in pattern.finditer(passage)]


def _as_whole_words(spans: list[Span], passage: str) -> list[Span]:
    return [span for span in spans if not _cuts_word(passage, span)]


def _nearest(spans: list[Span], answer: GivenAnswer, start: int) -> Span:
    """Return the place that a wrong offset means. That is plain if any other is over twice as far from it."""
    nearest, *others = sorted(spans, key=lambda span: abs(span[0] - start))
    if others and abs(others[0][0] - start) <= 2 * abs(nearest[0] - start):
        raise BadRowError(
            f"the answer {answer.text!r:.60} is not at its offset {start}, and may be that at {nearest[0]} "
            f"or that at {others[0][0]}"
        )
    return nearest


def _nearest_to_question(spans: list[Span], passage: str, question: str) -> Span:
    question_words = set(words_of(question))

    def shared_words(span: Span) -> int:
        surroundings = passage[max(0, span[0] - _NEAR_CHARACTERS) : span[1] + _NEAR_CHARACTERS]
        return len(question_words.intersection(words_of(surroundings)))

    return max(spans, key=shared_words)


def find_place(answer: GivenAnswer, passage: str, question: str) -> AnswerPlace:
    """Return where an answer stands, without the spaces around it. Raise `BadRowError` if that cannot be told."""
    text = answer.text.strip()
    start = answer.start
    if start is not None and start >= 0:
        if passage.startswith(answer.text, start):
            start += answer.text.index(text)
            return AnswerPlace(start, start + len(text))
        if passage.startswith(text, start):
            return AnswerPlace(start, start + len(text), MENDED)

    exact = _occurrences(text, passage, as_written=True)
    loose = _occurrences(text, passage, as_written=False)
    if not loose:
        raise BadRowError(
            f"the answer {text!r:.60} is not in its passage, and this task can only quote "
            "(--data.no_answer names the words that mean that there is none)"
        )
    if start is not None and start >= 0:
        return AnswerPlace(*_nearest(exact or loose, answer, start), MENDED)
    spans = _as_whole_words(exact, passage) or _as_whole_words(loose, passage) or exact or loose
    span = _nearest_to_question(spans, passage, question)
    if _cuts_word(passage, span):
        return AnswerPlace(*span, INSIDE_WORD)
    return AnswerPlace(*span, REPEATED if len(spans) > 1 else "")
