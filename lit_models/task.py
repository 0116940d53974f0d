"""What a module declares itself to be. The runner and the callbacks know a task by nothing else."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from lit_models.defaults.base import Defaults
from lit_models.handlers import Handler
from lit_models.handlers.text import TextHandler
from lit_models.panels import Panel


@dataclass(frozen=True)
class Task:
    """Describes a task to the commands and the callbacks. A module has one as its `spec`.

    Attributes:
        name: The task's short name, which its config has too. It is saved in model folders.
        title: The heading of the model card.
        scores: The task's scores by name, without `eval_`. Each has `"max"` if higher is better, and otherwise `"min"`.
            The first picks the best checkpoint. If there are none, the loss picks it.
        label_kinds: The kinds of label that the task trains on, which decide the data modules that it accepts. They are
            `text`, `spans` (T5's pretraining), `class`, `number`, `set`, `tags`, `answer`, `masks` and `parts`.
        handler: The `Handler` class that turns the model's outputs into predictions and into an endpoint's responses.
            The default one is for generated text.
        panels: The classes of the figures and tables, such as a confusion matrix, that the report and the dashboard
            show for each validation.
        measures_heads: Whether the module logs head specialization by itself, without the `Specialization` callback.
        finds_label_errors: Whether the module gives the probability of each row's own label, which is how wrong labels
            are found.
        validates_first: Whether a new run is validated once before its first step.
        predicts_every_batch: Whether the samples that are shown come from the whole validation. If not, they come from
            its first batch, which saves time where the scores need no generation.
        defaults: The rules by which `fit` chooses the options that are not given. With None, those options keep their
            constructor's defaults.
        has_word_baseline: Whether `fit` compares the model with a linear model on TF-IDF features.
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
