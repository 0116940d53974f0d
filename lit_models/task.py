"""What a module declares itself to be. The runner and the callbacks know a task by nothing else."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from lit_models.defaults.base import Defaults
from lit_models.handlers import Handler
from lit_models.handlers.text import TextHandler
from lit_models.panels import Panel


@dataclass(frozen=True)
class Task:
    """The description of a task, which is a module's `spec`.

    Attributes:
        name: The name of its config. Its model folders have it too.
        title: The heading of its model card.
        scores: Each score's name without `eval_`, and whether its "max" or its "min" is best. The first one picks the
            best checkpoint. Without any, the loss does.
        label_kinds: The kinds of label that it trains on, which decide the data modules that it goes with.
        handler: The class that makes its records, and the responses of its endpoint.
        panels: What its report and its dashboard show of each validation.
        measures_heads: Whether it logs head specialization without being asked.
        finds_label_errors: Whether it gives the probability of each row's own label, by which wrong labels are found.
        validates_first: Whether a new run is validated once before its first step.
        predicts_every_batch: Whether samples come from all of a validation. If not, they come from its first batch,
            which suits a task whose scores need no generation.
        defaults: The rules for the options that a config leaves open. Without any, those have their constructor's
            defaults.
        has_word_baseline: Whether a `fit` compares the model with TF-IDF and a linear model.
    """

    name: str = "text-to-text"
    title: str = "Text to text"
    scores: Mapping[str, str] = field(default_factory=dict)
    label_kinds: tuple[str, ...] = ("text", "spans")
    handler: type[Handler] = TextHandler
    panels: tuple[type[Panel], ...] = ()
    measures_heads: bool = False
    finds_label_errors: bool = False
    validates_first: bool = False
    predicts_every_batch: bool = True
    defaults: Defaults | None = None
    has_word_baseline: bool = False
