"""The running sums behind `train_loss`. A step's loss stays on the device, unread, until a step logs."""

import math
from typing import NamedTuple

import torch
from lightning.pytorch.strategies import Strategy
from torch import Tensor

from lit_models.errors import DivergedError
from lit_models.loading.checkpoint_content import SavedLosses
from lit_models.metrics.gathering import from_all_ranks

SINCE_LOG = 0
"""The window of steps behind `train_loss`."""
SINCE_EPOCH = 1
"""The window of steps behind `train_epoch_loss`."""


class _BatchLoss(NamedTuple):
    """A batch's loss on its device, and the factor that makes it the sum over the batch's targets."""

    loss: Tensor
    factor: float


def _gather(values: Tensor, strategy: Strategy) -> Tensor:
    """Return a row for each device, on the host."""
    return torch.stack(from_all_ranks(values, strategy))


def _read_sum(batches: list[_BatchLoss]) -> float:
    return sum(float(batch.loss) * batch.factor for batch in batches)


class LossTally:
    """Keeps this device's summed loss and the targets of all devices, for each of the two windows.

    The sums are on the host: on XLA, adding to them on the device would be a graph of its own.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget everything, before a new run."""
        self._sums = torch.zeros(2, dtype=torch.float32)
        self._targets: list[float] = [0, 0]
        self._bad_steps = 0
        self._open_step: list[_BatchLoss] = []
        self._unread_steps: list[list[_BatchLoss]] = []
        self._latest_step: list[_BatchLoss] | None = None
        self._latest_factor = 0.0

    def open_step(self) -> None:
        """Begin a step, and forget the batches of one that was interrupted."""
        self._open_step = []

    def add(self, loss: Tensor, factor: float = 1.0) -> None:
        """Count a batch whose summed loss is `loss * factor`. It reaches a checkpoint only with its whole step."""
        self._open_step.append(_BatchLoss(loss.detach(), factor))

    def close_step(self, step_targets: float | None, world_size: int) -> None:
        """End a step. If its targets have not been counted, each batch counts as one."""
        if step_targets is None:
            step_targets = len(self._open_step)
        if step_targets == 0:
            return
        self._unread_steps.append(self._open_step)
        self._latest_step = self._open_step
        self._latest_factor = world_size / step_targets
        self._open_step = []
        self._targets = [count + step_targets for count in self._targets]

    @property
    def latest(self) -> float | None:
        """The last step's loss, estimated from this device's share. Reading it waits for the device."""
        if self._latest_step is None:
            return None
        return _read_sum(self._latest_step) * self._latest_factor

    def _read_steps(self) -> None:
        for batches in self._unread_steps:
            self._sums += _read_sum(batches)
            if not self._sums[SINCE_LOG].isfinite():
                self._bad_steps += 1
        self._unread_steps = []

    def require_finite(self, strategy: Strategy, step: int) -> None:
        """Stop all devices if any has seen a loss that is not finite."""
        self._read_steps()
        bad_steps = int(_gather(torch.tensor([self._bad_steps]), strategy).max())
        if bad_steps:
            raise DivergedError(f"The loss is not finite (NaN or infinite) since step {step - bad_steps + 1}.")

    def take_mean(self, window: int, strategy: Strategy, step: int) -> float | None:
        """Return the mean loss over a window's targets on all devices, if it has any, and start the window anew."""
        self._read_steps()
        if not self._targets[window]:
            return None
        total = float(_gather(self._sums, strategy)[:, window].sum())
        mean = total / self._targets[window]
        if not math.isfinite(mean):
            self.require_finite(strategy, step)
        self._sums[window] = 0
        self._targets[window] = 0
        return mean

    def state_dict(self, strategy: Strategy) -> SavedLosses:
        """Return the sums of each device apart, so that a resumed run adds them in the same order."""
        self._read_steps()
        return {"sums": _gather(self._sums, strategy).tolist(), "targets": list(self._targets)}

    def load_state_dict(self, state: SavedLosses, rank: int, world_size: int) -> None:
        """Take this device's part of the sums. The run may have had another number of devices."""
        by_device = torch.tensor(state["sums"], dtype=torch.float32)
        self._sums = by_device[rank::world_size].sum(dim=0)
        self._targets = list(state["targets"])
