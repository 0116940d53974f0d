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
    """Each is called with the parameters, or with the optimiser. None leaves that part to the module."""

    optimizer: Callable[[Any], Optimizer] | None = None
    lr_scheduler: Callable[[Optimizer], Any] | None = None

    def configure(
        self, model: nn.Module, own: Callable[[], Optimizer], mode_of: Callable[[str], str | None]
    ) -> dict[str, Any]:
        """What `configure_optimizers` returns."""
        trained = [each for each in model.parameters() if each.requires_grad]
        optimizer = _built("--optimizer", self.optimizer, trained) if self.optimizer else own()
        lightning_internals.allow_clipping(optimizer)
        if self.lr_scheduler is None:
            return {"optimizer": optimizer}
        scheduler = _built("--lr_scheduler", self.lr_scheduler, optimizer)
        config = {
            "scheduler": scheduler,
            "interval": "step" if isinstance(scheduler, CyclicLR | OneCycleLR) else "epoch",
        }
        if isinstance(scheduler, ReduceLROnPlateau):
            config["monitor"] = monitor = vars(scheduler).get("monitor", "eval_loss")  # Lightning's subclass has one.
            if (mode := mode_of(monitor)) not in (None, scheduler.mode):
                raise ModelError(f"The best {monitor} is its {mode}. Give --lr_scheduler.mode {mode}.")
        return {"optimizer": optimizer, "lr_scheduler": config}


def _built(option: str, make: Callable[[Any], Any], argument: Any) -> Any:
    try:
        return make(argument)
    except (ValueError, TypeError, KeyError) as error:
        raise ModelError(f"{option}: {first_line(error)}") from None


def catch_up_on_plateau(trainer: Trainer, scores: dict[str, float]) -> None:
    """Lightning tells such a scheduler of an epoch only after the checkpoint of its validation has been written."""
    for config in trainer.lr_scheduler_configs:
        scheduler: Any = config.scheduler
        watches = config.reduce_on_plateau and config.interval == "epoch" and config.monitor in scores
        if watches and scheduler.last_epoch < trainer.current_epoch // config.frequency:
            scheduler.step(scores[str(config.monitor)])
