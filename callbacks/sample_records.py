"""The records that `Samples` keeps of one evaluation, and the form in which they are written."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Self, TypedDict, cast

from lightning import Trainer

from lit_models.handlers.records import Record
from lit_models.metrics.gathering import EvenSample, from_all_ranks
from lit_models.panels import Panel

LONG_TEXT = 4000
SHORT_TEXT = 400
_MERGE_EVERY = 2**16
_MAX_TEXTS = 4096
_MAX_DOUBTFUL = 100
_MAX_PROBABILITIES = 2**19
_BRIEF_KEYS = (
    "index", "score", "place", "label_probability", "input", "pair",
    "target", "prediction", "probabilities", "entities", "target_entities",
)  # fmt: skip


class RatedRecord(Record, total=False):
    """A record with its scorer's `example_score`, its file and line, and the probability of its label."""

    score: float
    place: str
    label_probability: float | None


class ShownRecord(TypedDict):
    """A record as a row of a table."""

    index: int
    score: float
    input: str
    target: str
    prediction: str


def _as_text(value: Any) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def _clipped(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}…"


def shown(record: Mapping[str, Any], length: int = LONG_TEXT) -> ShownRecord:
    """Turn a rated record into texts of at most `length` characters."""
    sides = [record[side] for side in ("input", "pair") if side in record]
    targets = record.get("targets") or [record.get("target", "")]
    return {
        "index": record["index"],
        "score": round(record["score"], 4),
        "input": _clipped("\n".join(sides), length),
        "target": _clipped(" | ".join(map(_as_text, targets)), length),
        "prediction": _clipped(_as_text(record["prediction"]), length),
    }


def _brief(record: Mapping[str, Any]) -> RatedRecord:
    """Return only what it takes to list a record in the report, since thousands of these are kept."""
    brief = {key: record[key] for key in _BRIEF_KEYS if key in record}
    for side in ("input", "pair"):
        if side in brief:
            brief[side] = brief[side][: SHORT_TEXT + 1]
    return cast(RatedRecord, brief)


def _worst(records: Iterable[RatedRecord], count: int) -> list[RatedRecord]:
    return sorted(records, key=lambda record: (record["score"], record["index"]))[:count]


def _most_doubtful(records: Iterable[RatedRecord]) -> list[RatedRecord]:
    rated = [record for record in records if record.get("label_probability") is not None]
    return sorted(rated, key=lambda record: (record["label_probability"], record["index"]))[:_MAX_DOUBTFUL]


def _add_panel_rows(panel: type[Panel], rows: list[list[Any]], records: Sequence[RatedRecord]) -> None:
    count_before = len(rows)
    rows += [panel.row(dict(record)) for record in records]
    if len(rows) // _MERGE_EVERY > count_before // _MERGE_EVERY:
        rows[:] = panel.merged(rows)


@dataclass
class KeptRecords:
    """What is kept of one evaluation. It stays small, however large the split is.

    Attributes:
        followed_indices: The examples that are shown at every validation.
        worst_count: How many of the worst examples to keep.
        panel_rows: The rows of each of the task's panels, from the examples that are not in the training data.
        seen_panel_rows: The same from the other examples. They are shown only if there are no others.
        followed: The records of `followed_indices`.
        worst: The records with the lowest scores.
        doubtful: Brief records of the examples whose own label has the lowest probability.
        spread: Brief records of evenly spaced examples.
        marked: For some of the worst, by their index, the input with the words that led to the mistake.
    """

    followed_indices: set[int]
    worst_count: int
    panel_rows: dict[type[Panel], list[list[Any]]]
    seen_panel_rows: dict[type[Panel], list[list[Any]]] = field(default_factory=dict)
    followed: list[RatedRecord] = field(default_factory=list)
    worst: list[RatedRecord] = field(default_factory=list)
    doubtful: list[RatedRecord] = field(default_factory=list)
    spread: EvenSample[RatedRecord] = field(default_factory=lambda: EvenSample(_MAX_TEXTS))
    marked: Mapping[int, Any] = field(default_factory=dict)

    def add(self, records: Sequence[RatedRecord], seen_indices: Collection[int] = ()) -> None:
        """Take the records of a batch. `seen_indices` has those of its examples that are in the training data."""
        self.followed += [record for record in records if record["index"] in self.followed_indices]
        self.worst = _worst([*self.worst, *records], self.worst_count)
        briefs = [_brief(record) for record in records]
        self.doubtful = _most_doubtful([*self.doubtful, *briefs])
        for brief in briefs:
            # A record with a probability for each of many labels is large, so fewer of those are kept.
            record_size = 1 + len(brief.get("probabilities", ()))
            self.spread.size = min(self.spread.size, 1 + _MAX_PROBABILITIES // record_size)
            self.spread.add(brief["index"], brief)
        seen = [record for record in records if record["index"] in seen_indices]
        unseen = [record for record in records if record["index"] not in seen_indices]
        for panel, rows in self.panel_rows.items():
            _add_panel_rows(panel, rows, unseen)
            _add_panel_rows(panel, self.seen_panel_rows.setdefault(panel, []), seen)

    def gather(self, trainer: Trainer) -> Self:
        """Add what the other devices have kept. All devices must call this."""

        def gathered(items: list[Any]) -> list[Any]:
            return list(chain.from_iterable(from_all_ranks(items, trainer)))

        self.followed = sorted(gathered(self.followed), key=lambda record: record["index"])
        self.worst = _worst(gathered(self.worst), self.worst_count)
        self.doubtful = _most_doubtful(gathered(self.doubtful))
        self.spread.values = self.spread.gather(trainer)
        self.panel_rows = {panel: gathered(rows) for panel, rows in self.panel_rows.items()}
        self.seen_panel_rows = {panel: gathered(self.seen_panel_rows.get(panel, [])) for panel in self.panel_rows}
        return self
