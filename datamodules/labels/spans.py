"""From character spans to a tag for each word."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import Any

from datamodules.sources.cells import BadRowError, cell_text
from datamodules.sources.spans import ENDS, LABELS, STARTS


def span_of(item: Any, text: str) -> tuple[int, int, str]:
    """From `[start, end, label]` or an object with such fields."""
    fields = item
    if isinstance(item, dict):
        fields = [
            next((item[key] for key in keys if item.get(key) is not None), None) for keys in (STARTS, ENDS, LABELS)
        ]
    try:
        start, end, label = fields
        start, end, (label,) = int(str(start)), int(str(end)), label if isinstance(label, list) else [label]
    except (TypeError, ValueError):
        raise BadRowError(f"{item!r:.80} is not a span with a start, an end and one label") from None
    if not 0 <= start < end <= len(text):
        raise BadRowError(f"the span from {start} to {end} lies outside its text of {len(text):,} characters")
    if not (label := cell_text(label).strip()):
        raise BadRowError(f"the span from {start} to {end} has no label")
    if isinstance(said := isinstance(item, dict) and item.get("text"), str) and said.split() != text[start:end].split():
        raise BadRowError(f"the span from {start} to {end} is {text[start:end]!r:.40}, not {said!r:.40} as it says")
    return start, end, label


def tags_of(items: list[Any], text: str, words: Sequence[tuple[int, int]]) -> tuple[list[str], int]:
    """BIO tags, and the number of spans that had to be widened to whole words."""
    starts, ends = [start for start, _ in words], [end for _, end in words]
    tags, widened = ["O"] * len(words), 0
    for start, end, label in sorted({span_of(item, text) for item in items}):
        first, stop = bisect_right(ends, start), bisect_left(starts, end)
        if first >= stop:
            raise BadRowError(f"the span from {start} to {end} holds only spaces")
        if set(tags[first:stop]) != {"O"}:
            raise BadRowError(f"the span {text[start:end]!r:.40} shares a word with another, and a word has one tag")
        tags[first:stop] = [f"B-{label}", *[f"I-{label}"] * (stop - first - 1)]
        widened += starts[first] < start or ends[stop - 1] > end
    return tags, widened
