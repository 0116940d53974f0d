"""What the rules of all tasks share: the counts that they go by, and the record of what they choose."""

import json
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from lit_models.architectures.base import UNLIMITED_POSITIONS
from lit_models.defaults.space import Space, around, multiples
from lit_models.loading.backbone import Backbone

_VALIDATIONS = 5
_PATIENCE = 3
_ROWS_TO_STOP_BY = 200
_MAX_WARMUP_STEPS = 1000
_USUAL_INPUT_LIMIT = 512
_LONG_INPUT_LIMIT = 1024


@dataclass(frozen=True)
class TextSample:
    """What the first rows of the training source show, before there is a tokenizer."""

    texts: list[str]
    class_count: int
    has_pairs: bool
    rows: int


@dataclass(frozen=True)
class Facts:
    """Counts of the data, in the tokens of the base model.

    Attributes:
        long_input: The length that 99% of the inputs stay within.
        long_target: The same for targets, or 0 if they are no texts.
        label_counts: How often each label occurs in training, for those that do.
        keeps_head: Whether the base model has a head for these labels.
        epoch_tokens: About how many input and target tokens an epoch trains on. Only a run with `max_tokens` has it.
        has_local_evidence: Whether the inputs are long documents, whose labels one short passage decides.
    """

    examples: int
    val_examples: int
    mean_input: float
    long_input: int
    long_target: int
    label_counts: list[int]
    keeps_head: bool
    epoch_tokens: float = 0.0
    has_local_evidence: bool = False


@dataclass
class Chosen:
    """The settings that were chosen from the data. `lit_runner.choose` adds those that you gave it.

    Attributes:
        values: The value of each such option, by the name of its flag, such as `"model.lr"`.
        reasons: A line of text for each choice, with its flags and why it was made.
    """

    values: dict[str, Any] = field(default_factory=dict)
    reasons: list[str] = field(default_factory=list)

    def _section(self, section: str) -> dict[str, Any]:
        prefix = f"{section}."
        return {name.removeprefix(prefix): value for name, value in self.values.items() if name.startswith(prefix)}

    @property
    def model(self) -> dict[str, Any]:
        """The chosen keyword arguments for the module's constructor."""
        return self._section("model")

    @property
    def data(self) -> dict[str, Any]:
        """The chosen keyword arguments for the data module's constructor."""
        return self._section("data")

    @property
    def trainer(self) -> dict[str, Any]:
        """The chosen keyword arguments for `lightning.Trainer`."""
        return self._section("trainer")

    @property
    def checkpoint(self) -> dict[str, Any]:
        """The chosen keyword arguments for `BestCheckpoint`."""
        return self._section("checkpoint")


def flag_value(value: Any) -> str:
    """Return an option's value as it is typed on the command line."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def flags(values: Mapping[str, Any]) -> str:
    """Return some options as they are typed on the command line."""
    return " ".join(f"--{name} {flag_value(value)}" for name, value in values.items())


class Choices:
    """A run's settings while its open options are being chosen. A choice never changes any other option.

    Args:
        settings: All settings, by the names of their flags. An open option has its constructor's default.
        open_options: The names of the options to choose.
    """

    def __init__(self, settings: Mapping[str, Any], open_options: Collection[str]) -> None:
        self.settings = dict(settings)
        self.chosen = Chosen({name: settings[name] for name in open_options})

    def __getitem__(self, name: str) -> Any:
        """Return a setting as it stands now, or None if the task's classes do not have it."""
        return self.settings.get(name)

    def is_open(self, name: str) -> bool:
        """Return whether an option is to be chosen."""
        return name in self.chosen.values

    def choose(self, values: Mapping[str, Any], reason: str | None = None) -> None:
        """Set those of the options that are open. Without a `reason`, the user is not told."""
        open_values = {name: value for name, value in values.items() if self.is_open(name)}
        self.settings |= open_values
        self.chosen.values |= open_values
        if open_values and reason:
            self.chosen.reasons.append(f"{flags(open_values)}: {reason}")


class Defaults:
    """Chooses a task's open options. The rules go by counts and never by measured time, so they can be repeated."""

    options: ClassVar[tuple[str, ...]] = (
        "model.lr",
        "model.weight_decay",
        "model.warmup_steps",
        "data.global_batch_size",
        "trainer.max_epochs",
        "trainer.gradient_clip_val",
        "trainer.check_val_every_n_epoch",
        "trainer.val_check_interval",
        "checkpoint.patience",
    )
    """The options that are open unless the user gives them."""
    plain_options: ClassVar[tuple[str, ...]] = ()
    """Those that stay open in a plain run, which is one whose model, rate and length are all given."""
    rows_for_folds: ClassVar[int] = 0
    """Below this many rows, a run without validation data is cross-validated."""

    def choose_base_model(self, choices: Choices, sample: TextSample) -> None:
        """Choose "model.pretrained". It is called only if that option is open."""

    def choose_for_model(self, choices: Choices, backbone: Backbone) -> None:
        """Choose the `plain_options`, which depend only on the base model."""

    def choose_lengths(self, choices: Choices, backbone: Backbone, facts: Facts) -> None:
        """Choose the limits of inputs and targets. The examples that the other rules count depend on those."""

    def choose_for_data(self, choices: Choices, backbone: Backbone, facts: Facts) -> None:
        """Choose all the other options."""
        raise NotImplementedError

    def larger_model(self, pretrained: str) -> str | None:
        """Return a model to suggest where this one has done badly, if one is known."""
        return None

    def space(self, settings: Mapping[str, Any]) -> Space:
        """Return the values that a search tries, around the settings of a run."""
        space: Space = {}
        if settings.get("model.lr"):
            space["model.lr"] = around(settings["model.lr"], factor=5)
        if settings.get("trainer.max_epochs") not in (None, -1):
            space["trainer.max_epochs"] = multiples(settings["trainer.max_epochs"], [0.5, 1, 2, 3])
        if "data.global_batch_size" in settings:
            space["data.global_batch_size"] = multiples(settings["data.global_batch_size"], [0.5, 1, 2])
        if "model.dropout" in settings:
            space["model.dropout"] = [0.0, 0.1, 0.2]
        if "model.label_smoothing" in settings:
            space["model.label_smoothing"] = [0.0, 0.1]
        return space


def body_weights(backbone: Backbone) -> float:
    """Estimate the weights of a model's layers, without its embeddings, from its config alone."""
    config = backbone.config
    width = getattr(config, "hidden_size", None) or 768
    layers = getattr(config, "num_hidden_layers", None) or 12
    stacks = 2 if config.is_encoder_decoder else 1
    return 12 * width**2 * layers * stacks


def steps_per_epoch(choices: Choices, facts: Facts) -> int:
    """Return the steps of an epoch, within `limit_train_batches`. The batch size has to be settled."""
    steps = math.ceil(facts.examples / choices["data.global_batch_size"])
    limit = choices["trainer.limit_train_batches"]
    if isinstance(limit, float):
        steps = int(steps * limit)
    elif limit is not None:
        steps = min(steps, math.ceil(limit / choices["trainer.accumulate_grad_batches"]))
    return max(1, steps)


def _total_steps(choices: Choices, facts: Facts) -> float:
    limits = [math.inf]
    if choices["trainer.max_epochs"] not in (None, -1):
        limits.append(choices["trainer.max_epochs"] * steps_per_epoch(choices, facts))
    if choices["trainer.max_steps"] not in (None, -1):
        limits.append(choices["trainer.max_steps"])
    if choices["max_tokens"] is not None:
        whole_epoch = math.ceil(facts.examples / choices["data.global_batch_size"])
        limits.append(math.ceil(choices["max_tokens"] / facts.epoch_tokens * whole_epoch))
    return min(limits)


def choose_length(choices: Choices, facts: Facts, batch_size: int, epochs: int, min_steps: int) -> None:
    """Choose the batch size and the epochs. Small data gets more epochs, so that the run has `min_steps`."""
    choices.choose({"data.global_batch_size": batch_size})
    epochs_for_min_steps = math.ceil(min_steps / math.ceil(facts.examples / choices["data.global_batch_size"]))
    choices.choose({"trainer.max_epochs": max(epochs, epochs_for_min_steps)})
    values = {name: choices[name] for name in ("data.global_batch_size", "trainer.max_epochs")}
    steps = _total_steps(choices, facts)
    about = "" if choices["max_tokens"] is None else "about "
    length = "" if math.isinf(steps) else f", which make {about}{steps:,} steps"
    choices.choose(values, f"{facts.examples:,} examples{length}")


def choose_rate(choices: Choices, facts: Facts, rate: float, reason: str, weight_decay: float = 0.0) -> None:
    """Choose the rate and its warm-up, which is a tenth of the run. Adapters get a rate of their own."""
    if choices["model.lora_rank"]:
        rate = 1e-3
        reason = "the usual rate for LoRA"
    if choices["model.optimizer"] == "adamw_scaled":
        rate = 2e-2 if choices["model.from_scratch"] else 1e-3
        reason = "this optimiser's steps are relative to the size of the weights"
    warmup_steps = math.floor(min(_total_steps(choices, facts) / 10, _MAX_WARMUP_STEPS))
    if not choices.is_open("model.lr"):
        reason = "to reach the rate gently"
    choices.choose({"model.lr": rate, "model.warmup_steps": warmup_steps}, reason)
    choices.choose({"model.weight_decay": weight_decay, "trainer.gradient_clip_val": 1.0})


def choose_validation(choices: Choices, facts: Facts) -> None:
    """Validate about five times. Stop early only where the rows are enough to tell that the run has stalled."""
    epoch_steps = steps_per_epoch(choices, facts)
    total_steps = _total_steps(choices, facts)
    if math.isinf(total_steps):
        return
    epochs = math.ceil(total_steps / epoch_steps)
    if facts.val_examples == 0:
        if choices["checkpoint.patience"] is None:  # Then only the last step is worth saving as the best.
            choices.choose({"trainer.check_val_every_n_epoch": epochs})
        return

    reason = f"to validate about {_VALIDATIONS} times"
    steps_between = total_steps // _VALIDATIONS
    if epochs > 1.5 * _VALIDATIONS:
        choices.choose({"trainer.check_val_every_n_epoch": round(epochs / _VALIDATIONS)}, reason)
    elif epochs <= 2 and steps_between * choices["data.global_batch_size"] >= 2 * facts.val_examples:
        validations_in_an_epoch = max(1, epoch_steps // steps_between)
        choices.choose({"trainer.val_check_interval": 1 / validations_in_an_epoch}, reason)
    if facts.val_examples >= _ROWS_TO_STOP_BY and choices.is_open("trainer.max_epochs"):
        choices.choose({"checkpoint.patience": _PATIENCE}, "to stop when that many validations find no better model")


def choose_input_limit(choices: Choices, backbone: Backbone, facts: Facts) -> None:
    """Read more than 512 tokens where the inputs are longer, and the model was built for that."""
    max_positions = backbone.architecture.max_positions
    if facts.long_input > _USUAL_INPUT_LIMIT and _LONG_INPUT_LIMIT <= max_positions < UNLIMITED_POSITIONS:
        choices.choose({"data.max_input_length": _LONG_INPUT_LIMIT}, "the inputs are long, and the model can read them")
