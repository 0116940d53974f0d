"""A tagger's mistakes, marked in their sentences, and its scores by label."""

import zlib
from collections import Counter
from typing import Any

from lit_models.panels.base import Marked, Panel, Table
from lit_models.panels.labels import label_scores, score_bars

_MOST_TEXTS = 16
_CONTEXT = 160
"""The characters that are shown on each side of a text's first mistake."""


def _excerpt(index: int, text: str, ours: list[list[Any]], theirs: list[list[Any]]) -> list[Any]:
    right = set(map(tuple, ours)) & set(map(tuple, theirs))
    start, end, _ = min(span for span in ours + theirs if tuple(span) not in right)
    first = max(0, start - _CONTEXT)
    last = min(len(text), end + _CONTEXT)

    def parts(spans: list[list[Any]]) -> list[list[Any]]:
        found: list[list[Any]] = [["…" if first else "", None, True]]
        at = first
        for span in (span for span in spans if span[1] > first and span[0] < last):
            found += [[text[at : span[0]], None, True], [text[span[0] : span[1]], span[2], tuple(span) in right]]
            at = span[1]
        return [*found, [text[at:last] + ("…" if last < len(text) else ""), None, True]]

    return ["mistake", index, parts(theirs), parts(ours)]


class EntityPanel(Panel):
    """Merged, a row is a "label" with its three counts, or a "mistake" with its index and both its markings."""

    key, title, image, table_names = "entities", "Entities", "scores_by_entity", ("entity_scores",)

    @classmethod
    def row(cls, record: dict[str, Any]) -> list[Any]:
        sides = (record.get(name, []) for name in ("entities", "target_entities"))
        spans = ([[each["start"], each["end"], each["label"]] for each in side] for side in sides)
        return ["text", record["index"], record["input"], *spans]

    @classmethod
    def merged(cls, rows: list[list[Any]]) -> list[list[Any]]:
        counts, mistakes = Counter[tuple[str, int]](), [row for row in rows if row[0] == "mistake"]
        for kind, *cells in rows:
            if kind == "label":
                counts.update({(cells[0], at): count for at, count in enumerate(cells[1:])})
            elif kind == "text":
                ours, theirs = cells[2:]
                right = {tuple(each) for each in ours} & {tuple(each) for each in theirs}
                counts.update((each[2], at) for at, side in enumerate((right, ours, theirs)) for each in side)
                mistakes += [_excerpt(*cells)] if ours != theirs else []
        names = sorted({name for name, _ in counts})
        scattered = sorted(mistakes, key=lambda row: zlib.crc32(row[1].to_bytes(8)))[:_MOST_TEXTS]
        return [["label", name, *(counts[name, at] for at in range(3))] for name in names] + sorted(scattered)

    @property
    def _scores(self) -> list[list[Any]]:
        return label_scores([row[1:] for row in self.rows if row[0] == "label"])

    def figure(self) -> Any:
        return score_bars(self._scores, "Labels (entities)")

    def tables(self) -> list[Table]:
        marked = [[Marked(row[2]), Marked(row[3])] for row in self.rows if row[0] == "mistake"]
        columns = ["label", "entities", "precision", "recall", "f1"]
        return [
            Table(
                "Some texts with a mistake. Red entities are not on the other side", ["target", "prediction"], marked
            ),
            Table(f"Scores of the {len(self._scores):,} labels, worst first", columns, self._scores, "entity_scores"),
        ]
