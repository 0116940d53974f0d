"""transformers' Adafactor, without reads from the device, in few operations, and for sharded weights."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from transformers import optimization

from datamodules.batch import send
from lit_models.speed.sharding import is_sharded

_STACKED_NUMBERS = 2**25  # A stack and its temporaries then take about 400 MB.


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


class StackedAdafactor(Adafactor):
    """Stacks the weights of one shape, and updates each stack with the operations that one weight would take.

    It has the state of `transformers`' Adafactor, and is for weights in fp32. On a CPU the copies would cost more
    than they save.
    """

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        for group in self.param_groups:
            rate = send(torch.tensor([group["lr"]]), group["params"][0].device)
            for weights in self._stacks(group):
                self._update(weights, group, rate)
        return loss

    def _stacks(self, group: dict[str, Any]) -> Iterator[list[Tensor]]:
        """Count a step for each weight that has a gradient. Yield those that agree in their shape and their step."""
        alike = defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None:
                state = self.state[weight] or self._begin_state(weight)
                state["step"] += 1
                alike[weight.shape, state["step"]].append(weight)
        for weights in alike.values():
            size = max(1, _STACKED_NUMBERS // weights[0].numel())
            for start in range(0, len(weights), size):
                yield weights[start : start + size]

    def _begin_state(self, weight: Tensor) -> dict[str, Any]:
        state = self.state[weight]
        state["step"] = 0
        if weight.dim() >= 2:
            state["exp_avg_sq_row"] = weight.new_zeros(weight.shape[:-1])
            state["exp_avg_sq_col"] = weight.new_zeros(weight.shape[:-2] + weight.shape[-1:])
        else:
            state["exp_avg_sq"] = torch.zeros_like(weight)
        return state

    def _moving_average(self, weights: list[Tensor], name: str, values: Tensor, decay: float) -> Tensor:
        """Update one of the moments of each weight, and return them all, stacked."""
        moments = [self.state[weight][name] for weight in weights]
        averages = torch.stack(moments).mul_(decay).add_(values, alpha=1 - decay)
        torch._foreach_copy_(moments, averages.unbind())
        return averages

    def _update(self, weights: list[Any], group: dict[str, Any], rate: Tensor) -> None:
        decay = 1 - self.state[weights[0]]["step"] ** group["decay_rate"]
        updates = torch.stack([weight.grad for weight in weights])
        squares = updates.square().add_(group["eps"][0])
        if weights[0].dim() >= 2:
            rows = self._moving_average(weights, "exp_avg_sq_row", squares.mean(dim=-1), decay)
            columns = self._moving_average(weights, "exp_avg_sq_col", squares.mean(dim=-2), decay)
            del squares
            updates.mul_(self._approx_sq_grad(rows, columns))
        else:
            updates.mul_(self._moving_average(weights, "exp_avg_sq", squares, decay).rsqrt_())

        root_size = weights[0].numel() ** 0.5
        rates = rate.expand(len(weights))
        if group["scale_parameter"]:
            rates = rates * (torch.stack(torch._foreach_norm(weights)) / root_size).clamp_(min=group["eps"][1])
        flat_updates = updates.view(len(weights), -1)
        excess = (flat_updates.norm(dim=1) / (root_size * group["clip_threshold"])).clamp_(min=1.0)
        flat_updates.mul_((rates / excess)[:, None])
        if group["weight_decay"]:
            flat_weights = torch.stack(weights).view(len(weights), -1)
            flat_updates.addcmul_(flat_weights, rates[:, None], value=group["weight_decay"])
        torch._foreach_sub_(weights, updates.unbind())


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


def adafactor_for(model: nn.Module) -> type[Adafactor]:
    """Return the class that suits a model's weights, which are on their device."""
    if is_sharded(model):
        return ShardedAdafactor
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    can_stack = all(weight.is_cuda and weight.dtype == torch.float32 for weight in trained)
    return StackedAdafactor if can_stack else Adafactor
