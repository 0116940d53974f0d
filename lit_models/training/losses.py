"""The running sums behind `train_loss`. A step's loss stays on the device, unread, until a step logs."""

import math
from typing import Any

import torch
from lightning.pytorch.strategies import Strategy
from torch import Tensor

from lit_models.errors import DivergedError
from lit_models.training.ranks import from_all_ranks

SINCE_LOG, SINCE_EPOCH = 0, 1


def _gather(values: Tensor, strategy: Strategy) -> Tensor:
    """`[devices, len(values)]`, on the host."""
    return torch.stack(from_all_ranks(values, strategy))


def _total(batches: list[tuple[Tensor, float]]) -> float:
    return sum(float(loss) * factor for loss, factor in batches)


class LossTally:
    """This device's summed loss and the targets of all devices, since the last log and epoch.

    The sums are on the host: on XLA, adding to them on the device would be a graph of its own.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._sums = torch.zeros(2, dtype=torch.float32)
        self._targets: list[float] = [0, 0]
        self._bad_steps = 0
        self._open: list[tuple[Tensor, float]] = []
        self._unread: list[list[tuple[Tensor, float]]] = []
        self._latest: tuple[list[tuple[Tensor, float]], float] | None = None

    def open_step(self) -> None:
        """Forget the batches of a step that was interrupted."""
        self._open = []

    def add(self, loss: Tensor, factor: float = 1.0) -> None:
        """Count a batch whose summed loss is `loss * factor`. It reaches a checkpoint only with its whole step."""
        self._open.append((loss.detach(), factor))

    def close_step(self, step_targets: float | None, world_size: int) -> None:
        """Without a count of the targets, each batch counts as one."""
        if step_targets := len(self._open) if step_targets is None else step_targets:
            self._unread.append(self._open)
            self._latest, self._open = (self._open, world_size / step_targets), []
            self._targets = [count + step_targets for count in self._targets]

    @property
    def latest(self) -> float | None:
        """The last step's loss, estimated from this device's share. It waits for the device."""
        return self._latest and _total(self._latest[0]) * self._latest[1]

    def _read(self) -> None:
        for batches in self._unread:
            self._sums += _total(batches)
            self._bad_steps += not self._sums[SINCE_LOG].isfinite()
        self._unread = []

    def require_finite(self, strategy: Strategy, step: int) -> None:
        """Stop all devices if any has seen a loss that is not finite."""
        self._read()
        if bad_steps := int(_gather(torch.tensor([self._bad_steps]), strategy).max()):
            raise DivergedError(f"The loss is not finite (NaN or infinite) since step {step - bad_steps + 1}.")

    def take_mean(self, window: int, strategy: Strategy, step: int) -> float | None:
        """The mean over the targets in a window, on all devices, if it has any. The window then starts anew."""
        self._read()
        if not self._targets[window]:
            return None
        mean = float(_gather(self._sums, strategy)[:, window].sum()) / self._targets[window]
        if not math.isfinite(mean):
            self.require_finite(strategy, step)
        self._sums[window] = self._targets[window] = 0
        return mean

    def state_dict(self, strategy: Strategy) -> dict[str, Any]:
        """Each device's sums are kept apart, so that a resumed run adds them in the same order."""
        self._read()
        return {"sums": _gather(self._sums, strategy).tolist(), "targets": list(self._targets)}

    def load_state_dict(self, state: dict[str, Any], rank: int, world_size: int) -> None:
        """Take this device's part of the sums."""
        self._sums = torch.tensor(state["sums"], dtype=torch.float32)[rank::world_size].sum(dim=0)
        self._targets = list(state["targets"])
