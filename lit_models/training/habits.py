"""What people do with any LightningModule, and ours must follow or refuse: hparams, hooks and stock callbacks."""

import inspect
import logging
import sys
import warnings
from collections.abc import Mapping
from dataclasses import fields
from importlib.util import find_spec
from typing import Any

from lightning import Trainer
from lightning.pytorch.callbacks import (
    BackboneFinetuning,
    ModelPruning,
    RichProgressBar,
    StochasticWeightAveraging,
    TQDMProgressBar,
    WeightAveraging,
)
from lightning.pytorch.strategies import ModelParallelStrategy

from lit_models.errors import ModelError
from lit_models.training import lightning_internals
from lit_models.training.optimization import Optimization

log = logging.getLogger(__name__)

ATTRIBUTES = {"label_smoothing", "num_beams", "max_new_tokens", "generation", "specialization_examples"}
"""The options that a module reads from the attributes of their names."""
_STEP_HOOKS = (
    "setup", "configure_model", "on_train_start", "on_train_batch_start", "on_train_batch_end",
    "on_validation_epoch_end", "on_test_epoch_end", "on_save_checkpoint", "on_load_checkpoint",
)  # fmt: skip
_REFUSED = {
    BackboneFinetuning: "wants `backbone` to be the network. Subclass BaseFinetuning, and freeze `model.base_model`",
    ModelPruning: "renames the weights, so no checkpoint would continue. Prune `module.model` after training",
}


def warn_of_hooks_without_super(cls: type) -> None:
    """In a plain module these hooks are empty, so an override seldom thinks of its parent."""
    for name in _STEP_HOOKS:
        hook = vars(cls).get(name)
        if inspect.isfunction(hook) and name not in inspect.unwrap(hook).__code__.co_names:
            log.warning("%s.%s does not call super(), which logs, scores and resumes need.", cls.__name__, name)


def overrides(module: object, ours: type, *methods: str) -> bool:
    """Whether a subclass has one of these methods of its own, which a shortcut must then not go around."""
    return any(getattr(type(module), name) is not getattr(ours, name) for name in methods)


class Options:
    """A module's hparams as it last saw them. Of those that our classes take, most have gone into its model."""

    def __init__(self, hparams: Mapping[str, Any], cls: type[Any]) -> None:
        classes: list[type[Any]] = [each for each in cls.__mro__ if each.__module__.startswith("lit_models.")]
        ours = {name for each in classes for name in inspect.signature(each.__init__).parameters}
        self._seen = dict(hparams)
        self._fixed = ours - {*ATTRIBUTES, *(each.name for each in fields(Optimization))}

    def take_changes(self, hparams: Mapping[str, Any]) -> dict[str, Any]:
        """Those that have been set since."""
        changed = {name: hparams[name] for name, value in self._seen.items() if hparams.get(name, value) != value}
        if refused := sorted(changed.keys() & self._fixed):
            raise ModelError(f"hparams.{refused[0]} cannot change after construction. Give it to a new module.")
        self._seen |= changed
        return changed


def hush_transfer_warning() -> None:
    """Lightning warns of a module's hook for padded batches beside any data module, though it does use the hook."""
    warnings.filterwarnings("ignore", "You have overridden `on_before_batch_transfer` in `LightningModule` but")


def review_callbacks(trainer: Trainer) -> None:
    """Refuse those of Lightning's callbacks that cannot work, and mend those that can."""
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    for at, callback in enumerate(callbacks):
        if type(callback) is RichProgressBar and "ipykernel" in sys.modules and not find_spec("ipywidgets"):
            callbacks[at] = TQDMProgressBar()  # There Lightning's default bar would draw nothing.
        name = type(callback).__name__
        if reason := next((reason for kind, reason in _REFUSED.items() if isinstance(callback, kind)), None):
            raise ModelError(f"{name} {reason}.")
        averages = isinstance(callback, WeightAveraging | StochasticWeightAveraging)
        if averages and isinstance(trainer.strategy, ModelParallelStrategy):
            raise ModelError(f"{name} keeps a copy of the whole model, which fsdp2 shards. Use ddp.")
        if isinstance(callback, WeightAveraging):
            lightning_internals.average_no_buffers(callback)
