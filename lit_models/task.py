"""What a module declares itself to be. The runner and the callbacks know a task by nothing else."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from datamodules.batch import Batch
from lit_models.handlers import Handler
from lit_models.handlers.text import TextHandler
from lit_models.panels import Panel

Prediction = dict[str, Any]


def records(batch: Batch, predictions: list[Prediction], blank: Mapping[str, Any]) -> list[Prediction]:
    """Put each prediction beside its input and target. Those for filler fall away."""
    found = []
    for place, example, prediction in zip(batch.indices, batch.examples, predictions, strict=False):
        has_input = prediction.get("input", example.text).strip()
        found.append({"index": place} | example.as_text() | (prediction if has_input else copy.deepcopy(dict(blank))))
    return found


@dataclass(frozen=True)
class Task:
    """A module's `spec`.

    Attributes:
        name: That of its config, and its name in a model folder.
        title: Heads its model card.
        scores: Each one's name without `eval_`, and whether its "max" or its "min" is best. The first
            picks the best checkpoint, and without any the loss does.
        label_kinds: Those of the data modules that it goes with.
        handler: Serves its model folder.
        panels: What its report and its dashboard show of each validation.
        measures_heads: Whether it logs head specialization without being asked.
        blank: The prediction for an empty input.
        chosen: What each validation chooses and logs beside the scores. It has no best value.
        doubts_labels: Whether it gives the probability of each row's own label, by which wrong ones are found.
    """

    name: str = "text-to-text"
    title: str = "Text to text"
    scores: Mapping[str, str] = field(default_factory=dict)
    label_kinds: tuple[str, ...] = ("text", "spans")
    handler: type[Handler] = TextHandler
    panels: tuple[type[Panel], ...] = ()
    measures_heads: bool = False
    blank: Mapping[str, Any] = field(default_factory=lambda: {"prediction": ""})
    chosen: tuple[str, ...] = ()
    doubts_labels: bool = False
