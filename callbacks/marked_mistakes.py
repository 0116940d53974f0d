"""Marks the words that led a model to its worst predictions, for the report."""

from collections.abc import Sequence
from typing import TypedDict

from callbacks.reasons import Explainer, can_explain, runs_any_batch
from callbacks.sample_records import LONG_TEXT, RatedRecord
from datamodules.encoding.template import Filled
from lit_models import TextModule
from lit_models.architectures.modes import in_eval_mode
from lit_models.handlers.records import Evidence

_MIN_TOKEN_BUDGET = 4096
_SHARE_OF_TRAINING = 0.1
"""A token takes a third as long without a gradient, so this share of the tokens adds about 3% to the time."""
_MAX_BUDGETS_PER_MISTAKE = 3
"""One long text may take this many budgets. Otherwise a run on documents would never have a mark."""
_SMALLEST_SHARE = 0.2
"""A word with less than this share of the greatest weight is not marked."""
_CONTEXT_CHARACTERS = 200


class MarkedMistake(TypedDict):
    """An input as the report shows it.

    Attributes:
        pieces: Its text in pieces, each with whether it is marked.
        words: The marked words, the weightiest first.
    """

    pieces: list[tuple[str, bool]]
    words: list[str]


def _start_of_field(record: RatedRecord, field: str | None) -> int:
    """Return where a field begins in a record's text, in which the second of a pair follows on a new line."""
    text = record["input"]
    names = [part.name for part in text.parts] if isinstance(text, Filled) else []
    if isinstance(text, Filled) and field in names:
        return sum(len(part.text) for part in text.parts[: names.index(field)])
    return len(text) + 1 if field == "text_pair" else 0


def _marked(record: RatedRecord, evidence: list[Evidence]) -> MarkedMistake:
    """Cut a record's text at the words to mark. A long text is shortened to the part around the top word."""
    text = "\n".join([record["input"], record["pair"]]) if "pair" in record else record["input"]
    least = _SMALLEST_SHARE * abs(evidence[0]["weight"])
    spans = []
    for word in evidence:
        offset = _start_of_field(record, word.get("field"))
        if abs(word["weight"]) >= least:
            spans.append((offset + word["start"], offset + word["end"]))
    top_start, top_end = spans[0]
    first = 0 if top_end <= LONG_TEXT else max(0, top_start - _CONTEXT_CHARACTERS)
    last = first + LONG_TEXT
    spans = [(start, end) for start, end in spans if first <= start and end <= last]

    pieces = [("…" if first else "", False)]
    position = first
    for start, end in sorted(spans):
        if start >= position:  # Two labels may have the same word.
            pieces += [(text[position:start], False), (text[start:end], True)]
            position = end
    pieces.append((text[position:last] + ("…" if last < len(text) else ""), False))
    return {"pieces": pieces, "words": list(dict.fromkeys(text[start:end] for start, end in spans))}


def _to_explain(record: RatedRecord) -> RatedRecord | None:
    """Return a record with only what is wrong in its prediction, or None if that is nothing."""
    prediction = record["prediction"]
    if isinstance(prediction, list):
        wrong_labels = [label for label in prediction if label not in record["target"]]
        return record | {"prediction": wrong_labels} if wrong_labels else None
    return None if prediction == record["target"] else record


def mark_mistakes(module: TextModule, worst: Sequence[RatedRecord], trained_tokens: int) -> dict[int, MarkedMistake]:
    """Return by their index as many of the worst records as a small share of the training's work can explain.

    Args:
        module: The module that has just made the records.
        worst: The records, the worst first.
        trained_tokens: How many tokens this device has trained on since the last time.
    """
    if not can_explain(module) or not runs_any_batch(module):
        return {}
    explainer = Explainer(module)
    budget = max(_MIN_TOKEN_BUDGET, _SHARE_OF_TRAINING * trained_tokens)
    marked = {}
    with in_eval_mode(module):
        for record in worst:
            mistake = _to_explain(record | module.evaluation.scorer.restated(record))
            if mistake is None or explainer.tokens >= budget:
                continue
            if explainer.likely_tokens(record["input"], record.get("pair")) > _MAX_BUDGETS_PER_MISTAKE * budget:
                continue
            if evidence := explainer.evidence(record["input"], mistake):
                marked[record["index"]] = _marked(record, evidence)
    return marked
