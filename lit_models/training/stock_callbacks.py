"""Refuses those of Lightning's own callbacks that cannot work with our modules, and mends those that can."""

import sys
from importlib.util import find_spec

from lightning import Callback, Trainer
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

_REFUSED = {
    BackboneFinetuning: "wants `backbone` to be the network. Subclass BaseFinetuning, and freeze `model.base_model`",
    ModelPruning: "renames the weights, so no checkpoint would continue. Prune `module.model` after training",
}


def _require_usable(callback: Callback, trainer: Trainer) -> None:
    name = type(callback).__name__
    for refused_class, reason in _REFUSED.items():
        if isinstance(callback, refused_class):
            raise ModelError(f"{name} {reason}.")
    averages_weights = isinstance(callback, WeightAveraging | StochasticWeightAveraging)
    if averages_weights and isinstance(trainer.strategy, ModelParallelStrategy):
        raise ModelError(f"{name} keeps a copy of the whole model, which fsdp2 shards. Use ddp.")


def review_callbacks(trainer: Trainer) -> None:
    """Check each of a trainer's callbacks, and replace or adjust it where that helps."""
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    for index, callback in enumerate(callbacks):
        _require_usable(callback, trainer)
        if type(callback) is RichProgressBar and "ipykernel" in sys.modules and not find_spec("ipywidgets"):
            callbacks[index] = TQDMProgressBar()  # In such a notebook, Lightning's default bar would draw nothing.
        if isinstance(callback, WeightAveraging):
            lightning_internals.average_no_buffers(callback)
