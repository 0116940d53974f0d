"""Searches one passage for the words that a model's answer depends on, by leaving them out.

Up to 32 words are each left out once. In a longer passage runs of words are, and only the weightiest runs are searched
further. The best candidates are then left out one after another, since a word may stand in for another.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import regex

from datamodules.encoding.inputs import TextAndPair
from datamodules.encoding.words import LETTER, WordSplitting
from lit_models.handlers.base import Decision, Handler, Work
from lit_models.handlers.passages import Passage, with_fields

Run = Callable[[list[TextAndPair]], Work[list[Any]]]
"""Runs a model, and returns the output of each input as the handler's `record` takes it."""
_Group = tuple[int, ...]
"""The numbers of some words that are left out together."""

_USUAL_WORDS = 3
MOST_WORDS = 5
"""More than the usual words are given for a class or label that is still likelier than not without those."""
_FIRST_RUNS = 32
_SEARCHED_RUNS = 5
_PARTS_OF_A_RUN = 4
_REPEATED_WORDS = 16
_CANDIDATES = 20
_CHARACTERS_AT_ONCE = 2**16
"""A server cannot pause while inputs are tokenised, so the model is given only this much at a time."""
_LETTER = regex.compile(LETTER)


class Word(NamedTuple):
    """A word, by its field and its characters there."""

    field: str
    start: int
    end: int


def _split(run: _Group, count: int) -> list[_Group]:
    """Cut a run of words into at most `count` runs."""
    size = max(1, math.ceil(len(run) / count))
    return [run[start : start + size] for start in range(0, len(run), size)]


def without(text: str, start: int, end: int) -> str:
    """Return a text as it would have been typed without some of its characters. The words around them stay apart."""
    before = text[:start].rstrip()
    after = text[end:].lstrip()
    if not before or not after:
        return before + after
    gap = text[end : len(text) - len(after)]
    if not gap and _LETTER.match(after):
        gap = text[len(before) : start] or (" " if _LETTER.match(before[-1]) else "")
    return before + gap + after


def outputs_of(run: Run, inputs: Iterable[TextAndPair]) -> Work[np.ndarray]:
    """Run the model on any number of inputs, and return a row of outputs for each."""
    outputs = []
    waiting: list[TextAndPair] = []
    characters = 0
    for text, pair in inputs:
        waiting.append((text, pair))
        characters += len(text) + len(pair or "")
        if characters >= _CHARACTERS_AT_ONCE:
            outputs += yield from run(waiting)
            waiting = []
            characters = 0
    if waiting:
        outputs += yield from run(waiting)
    return np.array(outputs, dtype=float)


def _shared(falls: list[float]) -> list[float]:
    """Return weights that have the same sum and never rise.

    If a word counts for more than those that were left out before it, it had stood in for them. They share equally.
    """
    weights: list[float] = []
    while rest := falls[len(weights) :]:
        means = np.cumsum(rest) / np.arange(1, len(rest) + 1)
        weights += [float(means.max())] * (int(means.argmax()) + 1)
    return weights


class WordSearch:
    """Weighs the words of one passage of an input. The labels of a set share what the model has answered."""

    def __init__(self, handler: Handler, run: Run, whole: TextAndPair, passage: Passage) -> None:
        self._handler = handler
        self._run = run
        self._whole = whole
        self._passage = passage
        self._words = [
            Word(field, start, end)
            for field, text in passage.texts.items()
            for start, end in WordSplitting().split(text)
        ]
        self._outputs: dict[frozenset[int], np.ndarray] = {}

    def _input_without(self, numbers: frozenset[int]) -> TextAndPair:
        """Cut out each run of the numbered words, from the end, so that the other words stay in their places."""
        texts = dict(self._passage.texts)
        runs: list[list[Word]] = []  # Each has its last word first.
        for number in sorted(numbers, reverse=True):
            word = self._words[number]
            if number + 1 in numbers and self._words[number + 1].field == word.field:
                runs[-1].append(word)
            else:
                runs.append([word])
        for run in runs:
            field = run[0].field
            texts[field] = without(texts[field], run[-1].start, run[0].end)
        return with_fields(*self._whole, texts)

    def _support(self, decision: Decision, trials: list[frozenset[int]]) -> Work[list[float]]:
        """Return the support for a decision in each trial, which has the numbers of the words to leave out."""
        new_trials = [trial for trial in dict.fromkeys(trials) if trial not in self._outputs]
        outputs = yield from outputs_of(self._run, map(self._input_without, new_trials))
        self._outputs.update(zip(new_trials, outputs, strict=True))
        return self._handler.support(np.array([self._outputs[trial] for trial in trials]), decision.output).tolist()

    def _falls(self, decision: Decision, groups: list[_Group], gone: Iterable[int] = ()) -> Work[dict[_Group, float]]:
        """Return how far the support falls for each word of each group, once `gone` is left out. The most is first."""
        before = frozenset(gone)
        support, *supports = yield from self._support(decision, [before, *map(before.union, groups)])
        falls = {group: (support - rest) / len(group) for group, rest in zip(groups, supports, strict=True)}
        return dict(sorted(falls.items(), key=lambda fall: -decision.importance(fall[1])))

    def _single_words(self, decision: Decision) -> Work[dict[_Group, float]]:
        """Narrow the passage down to single words, and return the `_falls` of those."""
        falls = yield from self._falls(decision, _split(tuple(range(len(self._words))), _FIRST_RUNS))
        while any(len(run) > 1 for run in falls):
            parts = [part for run in islice(falls, _SEARCHED_RUNS) for part in _split(run, _PARTS_OF_A_RUN)]
            falls = yield from self._falls(decision, parts)
        return falls

    def _repeated_words(self) -> list[_Group]:
        """Return the places of the longest words that stand several times. Any one of them alone can be spared."""
        numbers_by_text = defaultdict(list)
        for number, (field, start, end) in enumerate(self._words):
            numbers_by_text[self._passage.texts[field][start:end].casefold()].append(number)
        repeated = [text for text, numbers in numbers_by_text.items() if 1 < len(numbers) <= MOST_WORDS]
        repeated.sort(key=len, reverse=True)
        return [tuple(numbers_by_text[text]) for text in repeated[:_REPEATED_WORDS]]

    def _one_after_another(self, decision: Decision, candidates: list[_Group]) -> Work[dict[int, float]]:
        """Leave out the weightiest candidate, then the weightiest of the rest, and so on. Return each word's weight."""
        chosen: dict[int, float] = {}
        while candidates and len(chosen) < MOST_WORDS:
            falls = yield from self._falls(decision, candidates, gone=chosen)
            best, fall = next(iter(falls.items()))
            if fall <= 0 or math.isnan(fall):
                break
            chosen |= dict.fromkeys(best, fall)
            (log_odds,) = yield from self._support(decision, [frozenset(chosen)])
            if log_odds < 0 and len(chosen) >= _USUAL_WORDS:
                break
            remaining = [tuple(number for number in group if number not in chosen) for group in falls]
            candidates = [group for group in remaining if group][:_CANDIDATES]
        return dict(zip(chosen, _shared(list(chosen.values())), strict=True))

    def weights(self, decision: Decision) -> Work[dict[Word, float]]:
        """Return the deciding words by their places in the whole fields, the weightiest first."""
        falls = yield from self._single_words(decision)
        if decision.is_number:
            weights = {number: fall for (number,), fall in falls.items()}
        else:
            weights = yield from self._one_after_another(decision, [*falls, *self._repeated_words()])
        by_word = {}
        for number, weight in weights.items():
            field, start, end = self._words[number]
            offset = self._passage.starts[field]
            by_word[Word(field, offset + start, offset + end)] = weight
        return by_word
