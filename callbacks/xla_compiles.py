"""How often XLA has compiled. A compile takes seconds to minutes, so their number has to stop growing."""

import logging
from typing import Any

from lightning import Callback, Trainer

from lit_models import Seq2SeqModule, TextModule
from lit_models.speed.fixed_generation import buffer_widths

log = logging.getLogger(__name__)

# Every run has graphs for loading and for the check before a save. The optimiser has them for its first and its later
# steps, with and without a log, and for when one of its numbers reaches 0 or 1 and turns into a constant.
_GRAPHS_OF_ANY_RUN = 16
_SHAPES_OF_A_SPLIT = 4


def compiles_so_far() -> int:
    """Return how many graphs this process has compiled, by torch-xla's own counter."""
    from torch_xla.debug import metrics

    return metrics.counter_value("UncachedCompile") or 0


def _shape_count(loader: Any) -> int:
    """Return how many shapes a loader's batches can have."""
    if not loader:
        return 0
    shapes = getattr(loader, "shapes", None)
    return _SHAPES_OF_A_SPLIT if shapes is None else len(shapes.usual) + 1


def compile_bound(trainer: Trainer, module: TextModule) -> int:
    """Return the most graphs that a `fit` with static shapes needs, however long it is."""
    graphs_per_training_shape = 1
    graphs_per_validation_shape = 1
    if trainer.accumulate_grad_batches > 1:
        graphs_per_training_shape += 1  # A batch that adds to gradients has another graph than one that makes them.
    if isinstance(module, Seq2SeqModule) and module.head_meter is not None:
        graphs_per_training_shape += 1
        graphs_per_validation_shape += 1
    if module.model.can_generate():
        widths = buffer_widths(module.model.generation_config.max_new_tokens)
        decoder_graphs = 2 if module.backbone.architecture.steps_with_cache else len(widths)
        graphs_per_validation_shape += 1 + decoder_graphs
    return (
        _GRAPHS_OF_ANY_RUN
        + _shape_count(trainer.train_dataloader) * graphs_per_training_shape
        + _shape_count(trainer.val_dataloaders) * graphs_per_validation_shape
    )


class XLACompiles(Callback):
    """Logs how many graphs XLA has compiled, as `xla_compiles`, and warns if there are more than the run should need.

    Attributes:
        bound: The most graphs that the run should need. It is known once training has started.
    """

    def __init__(self) -> None:
        self.bound = 0
        self._compiles_before_fit = 0
        self._warned = False

    def on_fit_start(self, trainer: Trainer, pl_module: TextModule) -> None:
        """Leave out what this process compiled before."""
        self._compiles_before_fit = compiles_so_far()

    def on_train_start(self, trainer: Trainer, pl_module: TextModule) -> None:
        self.bound = compile_bound(trainer, pl_module)
        log.info("XLA compiles each graph when it first meets it: at most %d in this run.", self.bound)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: TextModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if not pl_module.steps.ends_logged_step(trainer):
            return
        compiles = compiles_so_far() - self._compiles_before_fit
        pl_module.steps.report(trainer, {"xla_compiles": compiles})
        if compiles > self.bound and not self._warned:
            self._warned = True
            log.warning(
                "XLA keeps compiling: %d graphs by step %d, where %d should do. Check that --data.static_shapes is "
                "not false. PT_XLA_DEBUG_LEVEL=2 prints the cause of each compile.",
                compiles,
                trainer.global_step,
                self.bound,
            )
