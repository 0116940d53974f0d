"""transformers' Adafactor, without reads from the device, and for sharded weights."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers import optimization

from datamodules.batch import send


class Adafactor(optimization.Adafactor):
    """With `scale_parameter`, transformers reads each weight's size back to the host at every step."""

    def _get_lr(self, group: dict[str, Any], state: dict[str, Any]) -> Tensor:
        return self._rates[id(state)]

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        decays = [group["weight_decay"] for group in self.param_groups]
        self._rates: dict[int, Tensor] = {}
        for group, decay in zip(self.param_groups, decays, strict=True):
            # As a bare number it would change XLA's graph whenever it equals another number in the graph.
            base = send(torch.tensor([group["lr"]]), group["params"][0].device)[0]
            # In half precision a decay on its own is rounded away, so there it stays with the update.
            decays_here = decay and group["params"][0].dtype == torch.float32
            for parameter in (each for each in group["params"] if each.grad is not None):
                size = self._rms(parameter.float()).clamp(min=group["eps"][1]) if group["scale_parameter"] else 1
                rate = self._rates[id(self.state[parameter])] = base * size
                if decays_here:
                    parameter.mul_(1 - decay * rate)
            group["weight_decay"] = 0.0 if decays_here else decay
        super().step()
        for group, decay in zip(self.param_groups, decays, strict=True):
            group["weight_decay"] = decay
        return loss


class ShardedAdafactor(Adafactor):
    """Adafactor makes its factored moments as plain tensors, which shards do not mix with.

    Here they are whole on every device, as replicated tensors. They are only a row and a column.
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
                if not isinstance(moment := state.get(name), DTensor):
                    moment = torch.zeros(size, device=parameter.device) if moment is None else moment
                    state[name] = DTensor.from_local(moment, parameter.device_mesh)
        super().step()
        return loss
