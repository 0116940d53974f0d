"""Gives the reasons for a prediction: the words that decided it, with their places in the user's own text.

They are found by leaving words out and asking the model again. That needs no gradient, so an engine explains as the
original does. A text of several windows is read once more, and then only the window that decided is searched.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from lit_models.handlers.base import Decision, Handler, Work
from lit_models.handlers.passages import ONLY_TEXT, fields_of, passages_of, with_fields
from lit_models.handlers.records import Evidence, Record
from lit_models.handlers.word_search import MOST_WORDS, Run, Word, WordSearch, outputs_of

CANNOT_EXPLAIN = "Reasons are given for a class, a set of labels or a number"

_SMALLEST_SHARE = 0.01
"""A word with less than this share of the greatest weight is no evidence."""


def _joined(weights: dict[Word, float], fields: dict[str, str]) -> dict[Word, float]:
    """Join neighbours that have no space between their letters, as the characters of a Chinese word have none."""
    wholes: dict[Word, Word] = {}
    for word in sorted(weights):
        text = fields[word.field]
        wholes[word] = word
        for earlier, whole in list(wholes.items()):
            touches = (whole.field, whole.end) == (word.field, word.start)
            are_letters = touches and text[whole.start].isalpha() and text[word.start].isalpha()
            if are_letters and weights[earlier] * weights[word] > 0:
                wholes[earlier] = wholes[word] = whole._replace(end=word.end)
    joined: dict[Word, float] = defaultdict(float)
    for word, weight in weights.items():
        joined[wholes[word]] += weight
    return joined


def _evidence(weights: dict[Word, float], fields: dict[str, str], decision: Decision) -> Iterator[Evidence]:
    """Yield the weightiest words. A weight that is not a number, as from a model that has diverged, gives none."""
    least = _SMALLEST_SHARE * max(map(abs, weights.values()), default=0)
    words = sorted((word for word in weights if abs(weights[word]) > least), key=lambda word: -abs(weights[word]))
    for word, weight in _joined({word: weights[word] for word in words[:MOST_WORDS]}, fields).items():
        evidence: Evidence = {
            "text": fields[word.field][word.start : word.end],
            "start": word.start,
            "end": word.end,
            "weight": float(f"{weight:.4g}"),
        }
        if word.field != ONLY_TEXT:
            evidence["field"] = word.field
        if decision.label is not None:
            evidence["label"] = decision.label
        yield evidence


def _deciding_passages(handler: Handler, outputs: np.ndarray) -> dict[int, float]:
    """Return the passages to search, each with its share in the text's output. `outputs` has a number for each."""
    if handler.joins_by == "max":
        return {int(outputs.argmax()): 1.0}
    return dict.fromkeys([int(outputs.argmax()), int(outputs.argmin())], 1 / len(outputs))


def explain(handler: Handler, run: Run, text: str, pair: str | None, record: Record) -> Work[list[Evidence]]:
    """Return the words that decided an input's record, the weightiest first."""
    decisions = handler.decisions(record) if text.strip() else []
    if not decisions:
        return []
    passages = yield from passages_of(handler, text, pair, truncated=record.get("truncated", False))
    passage_outputs = None
    if len(passages) > 1:
        passage_outputs = yield from outputs_of(run, (with_fields(text, pair, passage.texts) for passage in passages))

    searches: dict[int, WordSearch] = {}
    evidence: list[Evidence] = []
    for decision in decisions:
        shares = {0: 1.0}
        if passage_outputs is not None:
            shares = _deciding_passages(handler, passage_outputs[:, decision.output])
        weights: dict[Word, float] = defaultdict(float)
        for number, share in shares.items():
            if number not in searches:
                searches[number] = WordSearch(handler, run, (text, pair), passages[number])
            passage_weights = yield from searches[number].weights(decision)
            for word, weight in passage_weights.items():
                weights[word] += share * weight  # Two passages may overlap.
        evidence += _evidence(weights, fields_of(text, pair), decision)
    return sorted(evidence, key=lambda word: -abs(word["weight"]))
