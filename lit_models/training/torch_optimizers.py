"""Any optimiser or scheduler of torch, in place of a module's own, as every LightningCLI takes them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lightning import Trainer
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import CyclicLR, OneCycleLR, ReduceLROnPlateau

from lit_models.errors import ModelError, first_line
from lit_models.training import lightning_internals


@dataclass
class TorchOptimizers:
    """The values of `--optimizer` and `--lr_scheduler`.

    Attributes:
        optimizer: Builds an optimiser from the parameters. With None, the module builds its own.
        lr_scheduler: Builds a scheduler from the optimiser. With None, the rate is constant.
    """

    optimizer: Callable[[Any], Optimizer] | None = None
    lr_scheduler: Callable[[Optimizer], Any] | None = None

    def configure(
        self, model: nn.Module, build_optimizer: Callable[[], Optimizer], mode_of: Callable[[str], str | None]
    ) -> dict[str, Any]:
        """Return what `configure_optimizers` has to. `mode_of` says whether a score's "min" or "max" is best."""
        if self.optimizer is None:
            optimizer = build_optimizer()
        else:
            trained = [weight for weight in model.parameters() if weight.requires_grad]
            optimizer = _built("--optimizer", self.optimizer, trained)
        lightning_internals.allow_clipping(optimizer)
        if self.lr_scheduler is None:
            return {"optimizer": optimizer}
        scheduler = _built("--lr_scheduler", self.lr_scheduler, optimizer)
        config = {
            "scheduler": scheduler,
            "interval": "step" if isinstance(scheduler, CyclicLR | OneCycleLR) else "epoch",
        }
        if isinstance(scheduler, ReduceLROnPlateau):
            monitor = vars(scheduler).get("monitor", "eval_loss")  # Lightning's subclass has one.
            config["monitor"] = monitor
            mode = mode_of(monitor)
            if mode is not None and mode != scheduler.mode:
                raise ModelError(f"The best {monitor} is its {mode}. Give --lr_scheduler.mode {mode}.")
        return {"optimizer": optimizer, "lr_scheduler": config}


def _built(option: str, make: Callable[[Any], Any], argument: Any) -> Any:
    try:
        return make(argument)
    except (ValueError, TypeError, KeyError) as error:
        raise ModelError(f"{option}: {first_line(error)}") from None


def catch_up_on_plateau(trainer: Trainer, scores: dict[str, float]) -> None:
    """Give a resumed `ReduceLROnPlateau` the scores of the checkpoint's validation, if it has not had them.

    Lightning tells such a scheduler of an epoch only after the checkpoint of its validation has been written.
    """
    for config in trainer.lr_scheduler_configs:
        scheduler: Any = config.scheduler
        watches = config.reduce_on_plateau and config.interval == "epoch" and config.monitor in scores
        if watches and scheduler.last_epoch < trainer.current_epoch // config.frequency:
            scheduler.step(scores[str(config.monitor)])
