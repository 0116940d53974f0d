"""transformers' Adafactor, without reads from the device, and for sharded weights."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers import optimization

from datamodules.batch import send


class Adafactor(optimization.Adafactor):
    """Keeps each weight's rate on the device. With `scale_parameter`, transformers reads it back at every step."""

    def _get_lr(self, group: dict[str, Any], state: dict[str, Any]) -> Tensor:
        return self._rates[id(state)]

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        decays = [group["weight_decay"] for group in self.param_groups]
        self._rates: dict[int, Tensor] = {}
        for group in self.param_groups:
            self._set_rates_and_decay(group)
        super().step()
        for group, decay in zip(self.param_groups, decays, strict=True):
            group["weight_decay"] = decay
        return loss

    def _set_rates_and_decay(self, group: dict[str, Any]) -> None:
        """Work out the rate of each weight of a group. In fp32, also apply its decay and take that off the group."""
        first = group["params"][0]
        # As a Python float, the rate would change XLA's graph whenever it equals another number in the graph.
        base_rate = send(torch.tensor([group["lr"]]), first.device)[0]
        # In half precision a decay on its own is rounded away, so there it stays with the update.
        decays_here = group["weight_decay"] > 0 and first.dtype == torch.float32
        for parameter in group["params"]:
            if parameter.grad is None:
                continue
            size = self._rms(parameter.float()).clamp(min=group["eps"][1]) if group["scale_parameter"] else 1
            rate = base_rate * size
            self._rates[id(self.state[parameter])] = rate
            if decays_here:
                parameter.mul_(1 - group["weight_decay"] * rate)
        if decays_here:
            group["weight_decay"] = 0.0


class ShardedAdafactor(Adafactor):
    """Keeps the factored moments whole on every device, as replicated tensors. They are only a row and a column.

    Adafactor makes them as plain tensors, which shards do not mix with.
    """

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        from torch.distributed.tensor import DTensor

        loss = None if closure is None else closure()
        for parameter in (parameter for group in self.param_groups for parameter in group["params"]):
            if parameter.dim() < 2 or parameter.grad is None:
                continue
            state = self.state[parameter]
            state.setdefault("step", 0)
            for name, size in (("exp_avg_sq_row", parameter.shape[0]), ("exp_avg_sq_col", parameter.shape[1])):
                if name not in state:
                    state[name] = torch.zeros(size, device=parameter.device)
                if not isinstance(state[name], DTensor):
                    state[name] = DTensor.from_local(state[name], parameter.device_mesh)
        super().step()
        return loss
