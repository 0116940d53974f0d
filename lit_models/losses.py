"""The running sums behind `train_loss`. They stay on the device until a step logs."""

import math
from typing import Any

import torch
from lightning.pytorch.strategies import Strategy
from torch import Tensor

from lit_models.errors import DivergedError

SINCE_LOG, SINCE_EPOCH = 0, 1


class LossTally:
    """This device's summed loss and the targets of all devices, since the last log and epoch."""

    def __init__(self) -> None:
        self._sums = torch.zeros(2, dtype=torch.float32)
        self._targets = torch.zeros(2, dtype=torch.int64)
        self._bad_steps = torch.zeros((), dtype=torch.int64)
        self._open: Tensor | None = None
        self.latest: Tensor | None = None

    def to(self, device: torch.device) -> None:
        """Move the sums."""
        self._sums, self._targets, self._bad_steps = (
            each.to(device) for each in (self._sums, self._targets, self._bad_steps)
        )

    def add(self, loss_sum: Tensor) -> None:
        """Count a batch. It reaches the sums, and so a checkpoint, only with its whole step."""
        loss_sum = loss_sum.detach().float()
        self._open = loss_sum if self._open is None else self._open + loss_sum

    def close_step(self, step_targets: Tensor, world_size: int) -> None:
        """End an optimiser step. `latest` estimates its loss from this device's share."""
        assert self._open is not None
        self._sums = self._sums + self._open
        self._targets = self._targets + step_targets
        self._bad_steps = self._bad_steps + ~self._sums[SINCE_LOG].isfinite()
        self.latest = self._open * world_size / step_targets
        self._open = None

    def require_finite(self, strategy: Strategy, step: int) -> None:
        """Stop all devices if any has seen a loss that is not finite."""
        if bad_steps := int(strategy.all_gather(self._bad_steps).cpu().max()):
            raise DivergedError(f"The loss is not finite (NaN or infinite) since step {step - bad_steps + 1}.")

    def take_mean(self, window: int, strategy: Strategy, step: int) -> float:
        """The mean over the targets in a window, on all devices. The window then starts anew."""
        # Indexing and zeroing on the host keep these few numbers out of XLA's graphs.
        device, sums, targets = self._sums.device, self._sums.cpu(), self._targets.cpu()
        total = float(strategy.reduce(sums[window].to(device, copy=True), reduce_op="sum"))
        if not math.isfinite(total):
            self.require_finite(strategy, step)
        mean = total / int(targets[window])
        sums[window] = targets[window] = 0
        self._sums, self._targets = sums.to(device), targets.to(device)
        return mean

    def state_dict(self, strategy: Strategy) -> dict[str, Any]:
        """Each device's sums are kept apart, so that a resumed run adds them in the same order."""
        return {
            "sums": strategy.all_gather(self._sums).cpu().reshape(-1, 2).tolist(),
            "targets": self._targets.tolist(),
        }

    def load_state_dict(self, state: dict[str, Any], rank: int, world_size: int) -> None:
        """Take this device's part of the sums."""
        self._sums = torch.tensor(state["sums"], dtype=torch.float32)[rank::world_size].sum(dim=0)
        self._targets = torch.tensor(state["targets"])
