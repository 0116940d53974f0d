"""How often XLA has compiled. A compile takes seconds to minutes, so their number has to stop growing."""

import logging
from typing import Any

from lightning import Callback, Trainer

from lit_models import TextModule
from lit_models.speed.fixed_generation import buffer_widths

log = logging.getLogger(__name__)

# The optimiser's first and later steps, with and without a log, and when one of its numbers reaches 0 or 1
# and turns into a constant; loading; the check before a save.
_GRAPHS_OF_ANY_RUN = 16
_SHAPES_OF_A_SPLIT = 4


def compiles_so_far() -> int:
    """The graphs that this process has compiled, by torch-xla's own counter."""
    from torch_xla.debug import metrics

    return metrics.counter_value("UncachedCompile") or 0


def _shapes(loader: Any) -> int:
    if not loader:
        return 0
    shapes = getattr(loader, "shapes", None)
    return _SHAPES_OF_A_SPLIT if shapes is None else len(shapes.usual) + 1


def compile_bound(trainer: Trainer, module: TextModule) -> int:
    """The most graphs that a `fit` with static shapes needs, however long it is."""
    watches_heads = module.head_meter is not None
    # A batch that adds to gradients has another graph than one that makes them.
    for_training = 1 + (trainer.accumulate_grad_batches > 1) + watches_heads
    for_validation = 1 + watches_heads
    if module.model.can_generate():
        widths = buffer_widths(module.model.generation_config.max_new_tokens)
        for_validation += 1 + (2 if module.architecture.steps_with_cache else len(widths))
    return (
        _GRAPHS_OF_ANY_RUN
        + _shapes(trainer.train_dataloader) * for_training
        + _shapes(trainer.val_dataloaders) * for_validation
    )


class XLACompiles(Callback):
    """Logs `xla_compiles` with `train_loss`, and warns once it passes the `bound` of what the run should need."""

    def __init__(self) -> None:
        self.bound = self._before = 0
        self._warned = False

    def on_fit_start(self, trainer: Trainer, pl_module: TextModule) -> None:
        """Leave out what this process compiled before."""
        self._before = compiles_so_far()

    def on_train_start(self, trainer: Trainer, pl_module: TextModule) -> None:
        self.bound = compile_bound(trainer, pl_module)
        log.info("XLA compiles each graph when it first meets it: at most %d in this run.", self.bound)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: TextModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if not pl_module.ends_logged_step:
            return
        compiles = compiles_so_far() - self._before
        pl_module.report({"xla_compiles": compiles})
        if compiles > self.bound and not self._warned:
            self._warned = True
            log.warning(
                "XLA keeps compiling: %d graphs by step %d, where %d should do. Check that --data.static_shapes is "
                "not false. PT_XLA_DEBUG_LEVEL=2 prints the cause of each compile.",
                compiles,
                trainer.global_step,
                self.bound,
            )
