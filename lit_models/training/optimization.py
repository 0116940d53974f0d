"""The optimiser and its learning-rate schedule."""

import math
from dataclasses import dataclass
from typing import Any, Literal, get_args

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR
from transformers import optimization

from lit_models.errors import ModelError
from lit_models.training import lightning_internals
from lit_models.training.adafactor import Adafactor, ShardedAdafactor
from lit_models.training.sharding import is_sharded

OptimizerName = Literal["adamw", "adafactor"]
ScheduleName = Literal["constant", "linear", "cosine", "noam"]


@dataclass(frozen=True)
class Optimization:
    """The options of the same names of `TextModule`."""

    optimizer: OptimizerName
    lr: float
    weight_decay: float
    betas: tuple[float, float]
    eps: float
    scale_parameter: bool
    schedule: ScheduleName
    warmup_steps: int

    def __post_init__(self) -> None:
        for name, choices in (("optimizer", get_args(OptimizerName)), ("schedule", get_args(ScheduleName))):
            if getattr(self, name) not in choices:
                raise ModelError(f"--model.{name} must be one of {', '.join(choices)}, not {getattr(self, name)!r}.")
        for name in ("lr", "weight_decay", "eps", "warmup_steps"):
            if not 0 <= getattr(self, name) < math.inf:
                raise ModelError(f"--model.{name} must be at least 0, not {getattr(self, name)}.")
        if not all(0 <= beta < 1 for beta in self.betas):
            raise ModelError(f"--model.betas must each be at least 0 and below 1, not {list(self.betas)}.")
        if self.scale_parameter and self.optimizer != "adafactor":
            raise ModelError("--model.scale_parameter belongs to --model.optimizer adafactor.")
        if self.optimizer == "adafactor" and (self.betas, self.eps) != ((0.9, 0.999), 1e-8):
            raise ModelError("--model.betas and --model.eps belong to AdamW. Leave them out with adafactor.")

    def require_end(self, total_steps: float) -> None:
        """Refuse a schedule that falls to 0 in a run that has no last step."""
        if math.isinf(total_steps) and self.schedule in ("linear", "cosine"):
            raise ModelError(
                f"The {self.schedule} schedule needs an end. Give --trainer.max_epochs or --trainer.max_steps."
            )

    def build(
        self, model: nn.Module, total_steps: float, fused: bool, steps_done: int = 0
    ) -> tuple[Optimizer, LambdaLR]:
        """The optimiser, and the schedule as it stands after `steps_done` steps."""
        optimizer = self._optimizer(model, fused)
        scheduler = self._scheduler(optimizer, total_steps)
        scheduler.last_epoch = steps_done
        for group, factor in zip(optimizer.param_groups, scheduler.lr_lambdas, strict=True):
            group["lr"] = self.lr * factor(steps_done)
        return optimizer, scheduler

    def _optimizer(self, model: nn.Module, fused: bool) -> Optimizer:
        decayed: list[nn.Parameter] = []
        exempt: list[nn.Parameter] = []
        for name, parameter in model.named_parameters():
            if parameter.requires_grad:
                # By shape, since T5's norms are no nn.LayerNorm. Its position biases are a table.
                (exempt if parameter.dim() < 2 or "bias" in name else decayed).append(parameter)
        groups: list[dict[str, Any]] = [
            {"params": decayed, "weight_decay": self.weight_decay},
            {"params": exempt, "weight_decay": 0.0},
        ]
        groups = [group for group in groups if group["params"]]
        if self.optimizer == "adamw":
            adamw = torch.optim.AdamW(groups, lr=self.lr, betas=self.betas, eps=self.eps, fused=fused or None)
            lightning_internals.allow_clipping(adamw)
            return adamw
        adafactor = ShardedAdafactor if is_sharded(model) else Adafactor
        return adafactor(groups, lr=self.lr, scale_parameter=self.scale_parameter, relative_step=False)

    def _scheduler(self, optimizer: Optimizer, total_steps: float) -> LambdaLR:
        if self.schedule == "constant":
            return optimization.get_constant_schedule_with_warmup(optimizer, self.warmup_steps)
        if self.schedule == "noam":
            return optimization.get_inverse_sqrt_schedule(
                optimizer, self.warmup_steps, timescale=max(1, self.warmup_steps)
            )
        self.require_end(total_steps)
        if self.schedule == "linear":
            return optimization.get_linear_schedule_with_warmup(optimizer, self.warmup_steps, int(total_steps))
        return optimization.get_cosine_schedule_with_warmup(optimizer, self.warmup_steps, int(total_steps))
