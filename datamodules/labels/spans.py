"""From character spans to a tag for each word."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from datamodules.sources.cells import BadRowError, cell_text
from datamodules.sources.spans import ENDS, LABELS, STARTS


class LabelledSpan(NamedTuple):
    """The characters of a text from `start` up to `end`, and their label."""

    start: int
    end: int
    label: str


def _first_value(item: dict[str, Any], keys: Iterable[str]) -> Any:
    """Return the value of the first of `keys` for which `item` has one."""
    for key in keys:
        if item.get(key) is not None:
            return item[key]
    return None


def parse_span(item: Any, text: str) -> LabelledSpan:
    """Read a span of `text` from `[start, end, label]`, or from an object with such fields."""
    fields = item
    quoted_text = None
    if isinstance(item, dict):
        fields = [_first_value(item, keys) for keys in (STARTS, ENDS, LABELS)]
        quoted_text = item.get("text")
    try:
        start, end, label = fields
        # By way of `str`, so that 3.5 is refused and not rounded.
        start = int(str(start))
        end = int(str(end))
        if isinstance(label, list):
            (label,) = label
    except (TypeError, ValueError):
        raise BadRowError(f"{item!r:.80} is not a span with a start, an end and one label") from None
    if not 0 <= start < end <= len(text):
        raise BadRowError(f"the span from {start} to {end} lies outside its text of {len(text):,} characters")
    label = cell_text(label).strip()
    if not label:
        raise BadRowError(f"the span from {start} to {end} has no label")
    if isinstance(quoted_text, str) and quoted_text.split() != text[start:end].split():
        raise BadRowError(
            f"the span from {start} to {end} is {text[start:end]!r:.40}, not {quoted_text!r:.40} as it says"
        )
    return LabelledSpan(start, end, label)


def spans_to_tags(items: list[Any], text: str, words: Sequence[tuple[int, int]]) -> tuple[list[str], int]:
    """Return a BIO tag for each word, and the number of spans that had to be widened to whole words."""
    word_starts = [start for start, _ in words]
    word_ends = [end for _, end in words]
    tags = ["O"] * len(words)
    widened = 0
    spans = {parse_span(item, text) for item in items}
    for start, end, label in sorted(spans):
        # The span touches the words from `first` up to `stop`.
        first = bisect_right(word_ends, start)
        stop = bisect_left(word_starts, end)
        if first >= stop:
            raise BadRowError(f"the span from {start} to {end} holds only spaces")
        if set(tags[first:stop]) != {"O"}:
            raise BadRowError(f"the span {text[start:end]!r:.40} shares a word with another, and a word has one tag")
        tags[first:stop] = [f"I-{label}"] * (stop - first)
        tags[first] = f"B-{label}"
        if word_starts[first] < start or word_ends[stop - 1] > end:
            widened += 1
    return tags, widened
