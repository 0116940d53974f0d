"""The optimiser and its learning-rate schedule."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, get_args

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from lit_models.errors import ModelError
from lit_models.training import lightning_internals
from lit_models.training.scaled_adamw import ScaledAdamW

OptimizerName = Literal["adamw", "adamw_scaled", "adafactor"]
ScheduleName = Literal["constant", "linear", "cosine", "noam", "wsd"]
DECAY_FRACTION = 0.2
"""The share of a run over which the wsd schedule decays, unless the user gives another."""
_LOADED_KEYS = ("params", "lr", "initial_lr")


def _keep_own_options(optimizer: Optimizer, state: dict[str, Any]) -> None:
    """Keep a checkpoint from bringing back its own decay, betas and kernel. The rate is left to the schedule."""
    for saved_group, group in zip(state["param_groups"], optimizer.param_groups, strict=False):
        saved_group.update({name: value for name, value in group.items() if name not in _LOADED_KEYS})


def _share_in_steps(fraction: float, total_steps: float) -> int:
    if fraction == 0:  # The run may have no end.
        return 0
    return math.ceil(round(fraction * total_steps, 6))


@dataclass(frozen=True)
class Optimization:
    """Builds the optimiser and its schedule. The fields are the options of the same names of `TextModule`."""

    optimizer: OptimizerName
    lr: float
    weight_decay: float
    betas: tuple[float, float]
    eps: float
    scale_parameter: bool
    schedule: ScheduleName
    warmup_steps: int
    warmup_fraction: float | None = None
    decay_fraction: float = DECAY_FRACTION
    decay_steps: int | None = None

    def __post_init__(self) -> None:
        for name, choices in (("optimizer", get_args(OptimizerName)), ("schedule", get_args(ScheduleName))):
            if getattr(self, name) not in choices:
                raise ModelError(f"--model.{name} must be one of {', '.join(choices)}, not {getattr(self, name)!r}.")
        for name in ("lr", "weight_decay", "eps", "warmup_steps"):
            if not 0 <= getattr(self, name) < math.inf:
                raise ModelError(f"--model.{name} must be at least 0, not {getattr(self, name)}.")
        if 0 < self.warmup_steps < 1:
            raise ModelError(
                f"warmup_steps is a count. For a share of the run, give warmup_fraction={self.warmup_steps}."
            )
        if self.warmup_fraction is not None and not 0 <= self.warmup_fraction <= 1:
            raise ModelError(f"--model.warmup_fraction must be from 0 to 1, not {self.warmup_fraction}.")
        if not all(0 <= beta < 1 for beta in self.betas):
            raise ModelError(f"--model.betas must each be at least 0 and below 1, not {list(self.betas)}.")
        if self.scale_parameter and self.optimizer != "adafactor":
            raise ModelError("--model.scale_parameter belongs to --model.optimizer adafactor.")
        if self.optimizer == "adafactor" and (tuple(self.betas), self.eps) != ((0.9, 0.999), 1e-8):
            raise ModelError("--model.betas and --model.eps belong to AdamW. Leave them out with adafactor.")
        self._check_decay()

    def _check_decay(self) -> None:
        if not 0 <= self.decay_fraction <= 1:
            raise ModelError(f"--model.decay_fraction must be from 0 to 1, not {self.decay_fraction}.")
        if self.decay_steps is not None and (self.decay_steps < 0 or self.decay_steps % 1):
            raise ModelError(f"--model.decay_steps must be a count of at least 0, not {self.decay_steps}.")

    def changed(self, options: dict[str, Any]) -> Self:
        """Return a copy with those of `options` that are its fields."""
        return replace(self, **{name: options[name] for name in options.keys() & vars(self).keys()})

    @property
    def _ends_at_zero(self) -> bool:
        if self.schedule == "wsd":
            return bool(self.decay_fraction if self.decay_steps is None else self.decay_steps)
        return self.schedule in ("linear", "cosine")

    def require_end(self, total_steps: float) -> None:
        """Refuse a schedule that depends on the last step in a run that has none."""
        if math.isinf(total_steps) and (self.warmup_fraction or self._ends_at_zero):
            needs = "--model.warmup_fraction" if self.warmup_fraction else f"The {self.schedule} schedule"
            raise ModelError(f"{needs} needs an end. Give --trainer.max_epochs or --trainer.max_steps.")

    def _warmup_length(self, total_steps: float) -> int:
        if self.warmup_fraction is None:
            return self.warmup_steps
        return _share_in_steps(self.warmup_fraction, total_steps)

    def _decay_start(self, total_steps: float) -> float:
        """Return the steps after which the wsd schedule leaves its peak. The warm-up is never cut short."""
        decay = _share_in_steps(self.decay_fraction, total_steps) if self.decay_steps is None else self.decay_steps
        return max(total_steps - decay, self._warmup_length(total_steps))

    def factor(self, step: int, total_steps: float) -> float:
        """Return the rate after `step` steps, as a share of the peak."""
        warmup = self._warmup_length(total_steps)
        if step < warmup:
            return step / warmup
        if self.schedule == "constant":
            return 1.0
        if self.schedule == "noam":
            return 1 / math.sqrt(step / warmup if warmup else step + 1)
        if self.schedule == "wsd":
            decay_start = self._decay_start(total_steps)
            if step <= decay_start:
                return 1.0
            return max(0.0, (total_steps - step) / max(1, total_steps - decay_start))
        decay_length = max(1, total_steps - warmup)
        if self.schedule == "linear":
            return max(0.0, (total_steps - step) / decay_length)
        progress = (step - warmup) / decay_length
        return 0.5 * (1 + math.cos(math.pi * progress))

    def parameter_groups(self, model: nn.Module) -> list[dict[str, Any]]:
        """Return the weights that train, in two groups: those that decay, and those that do not."""
        decayed: list[nn.Parameter] = []
        exempt: list[nn.Parameter] = []
        for name, parameter in model.named_parameters():
            if not parameter.requires_grad:
                continue
            # Norms are told by their shape, since T5's are no nn.LayerNorm. Its position biases are a table.
            if parameter.dim() < 2 or "bias" in name:
                exempt.append(parameter)
            else:
                decayed.append(parameter)
        if not decayed and not exempt:
            raise ModelError("Every weight is frozen, so there is nothing to train.")
        groups = [(decayed, self.weight_decay), (exempt, 0.0)]
        return [{"params": parameters, "weight_decay": decay} for parameters, decay in groups if parameters]

    def build_optimizer(self, model: nn.Module, fused: bool) -> Optimizer:
        """Build the optimiser. `fused` asks for AdamW's fused kernel."""
        groups = self.parameter_groups(model)
        optimizer: Optimizer
        if self.optimizer == "adamw":
            optimizer = torch.optim.AdamW(groups, lr=self.lr, betas=self.betas, eps=self.eps, fused=fused or None)
            lightning_internals.allow_clipping(optimizer)
        elif self.optimizer == "adamw_scaled":
            optimizer = ScaledAdamW(groups, lr=self.lr, betas=self.betas, eps=self.eps)
        else:
            from lit_models.training.adafactor import adafactor_for  # Its module imports peft.

            adafactor = adafactor_for(model)
            optimizer = adafactor(groups, lr=self.lr, scale_parameter=self.scale_parameter, relative_step=False)
        optimizer.register_load_state_dict_pre_hook(_keep_own_options)
        return optimizer


class Schedule(LRScheduler):
    """Scales each group's `initial_lr`. It is constant until it is told what to `follow`, when training starts.

    Unlike `LambdaLR` it takes a new peak, a new last step, and groups that are added during a run.
    """

    def __init__(self, optimizer: Optimizer, peak: float) -> None:
        self._peak = peak
        self._factor = 1.0
        self._options: Optimization | None = None
        self._total_steps = math.inf
        super().__init__(optimizer)

    def follow(self, options: Optimization, total_steps: float, steps_done: int) -> None:
        """Continue a run after `steps_done` steps. The groups keep their proportions."""
        options.require_end(total_steps)
        if options.lr != self._peak:
            for group in self.optimizer.param_groups:
                proportion = group.get("initial_lr", group["lr"]) / self._peak if self._peak else 1
                group["initial_lr"] = options.lr * proportion
        self._peak = options.lr
        self._options = options
        self._total_steps = total_steps
        self.last_epoch = steps_done
        self._last_lr = self.get_lr()
        for group, rate in zip(self.optimizer.param_groups, self._last_lr, strict=True):
            group["lr"] = rate

    def get_lr(self) -> list[Any]:
        for group in self.optimizer.param_groups:
            if "initial_lr" not in group:  # A new group goes on from the rate that it came with.
                peak = group["lr"] / self._factor if self._factor else group["lr"]
                group["initial_lr"] = peak or self._peak
        if self._options is not None:
            self._factor = self._options.factor(self.last_epoch, self._total_steps)
        return [group["initial_lr"] * self._factor for group in self.optimizer.param_groups]

    def state_dict(self) -> dict[str, Any]:
        """Return the state under the keys of `LambdaLR`, whose states are in stored runs."""
        return {"base_lrs": [self._peak], "last_epoch": self.last_epoch}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._peak = state_dict["base_lrs"][0]
        self.last_epoch = state_dict["last_epoch"]
