"""Tells which windows of a long passage hold an answer, and which are about the question."""

import math
import unicodedata
from collections.abc import Callable, Sequence

import regex

from datamodules.encoding.words import LETTER

_WORD = regex.compile(rf"{LETTER}+|\w")


def words_of(text: str) -> list[str]:
    """Return the words of a text, without case and punctuation. In a script without spaces, each character is one."""
    return _WORD.findall(unicodedata.normalize("NFKC", text).casefold())


def _shared_length(rows: Sequence[list[int]]) -> int:
    """Count the tokens that all rows begin with."""
    for position, column in enumerate(zip(*rows, strict=False)):
        if len(set(column)) > 1:
            return position
    return 0


class PassageWindows:
    """The windows of one question, as the tokenizer spells them. The question is what all begin or end with.

    Args:
        rows: The token ids of each window.
        decode: Returns the text of some ids.
        fixed_text: The prefix and the template's words, which are not part of the question.

    Attributes:
        relevance: For each window, the words of the question that it has. Each counts by the log of how rare it is
            among the windows, so a word that all have counts for almost nothing.
    """

    def __init__(self, rows: Sequence[list[int]], decode: Callable[[list[int]], str], fixed_text: str) -> None:
        before = _shared_length(rows)
        after = _shared_length([ids[::-1] for ids in rows])
        self._texts = [decode(ids[before : len(ids) - after]) for ids in rows]
        self._words = [words_of(text) for text in self._texts]
        repeated = decode(rows[0][:before] + rows[0][len(rows[0]) - after :])
        question = set(words_of(repeated)) - set(words_of(fixed_text))
        shared = [sorted(question.intersection(words)) for words in self._words]
        counts = {word: sum(word in of_window for of_window in shared) for word in question}
        rarity = {word: math.log((len(rows) + 1) / (count + 0.5)) for word, count in counts.items()}
        self.relevance = [sum(rarity[word] for word in of_window) for of_window in shared]

    def holds(self, number: int, answer: str) -> bool:
        """Return whether a window has all words of an answer in a row. Every window holds the empty answer."""
        answer_words = words_of(answer)
        if not answer_words:
            return answer.strip() in self._texts[number]
        return f" {' '.join(answer_words)} " in f" {' '.join(self._words[number])} "

    def best_that_holds(self, answer: str) -> int | None:
        """Return the number of the most relevant window that holds an answer, or None if none does."""
        holding = [number for number in range(len(self._texts)) if self.holds(number, answer)]
        return max(holding, key=self.relevance.__getitem__, default=None)
