"""Quicker linear layers for a few rows: the tokens of one short text, or those of one step of a search."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

Forward = Callable[[Any], Any]
_FEW_ROWS = range(8, 49)
_FEW_ROWS_FOR_ONE_THREAD = range(8, 16)
_FEWEST_WEIGHTS = 2**17


def _with_weights_first(few_rows: range, layer: Any) -> Forward:
    """Swap the factors. For few rows, MKL is up to twice as quick with the weights on the left."""

    def forward(inputs: Any) -> Any:
        rows = inputs.flatten(0, -2)
        if len(rows) not in few_rows or layer.weight.numel() < _FEWEST_WEIGHTS:
            return type(layer).forward(layer, inputs)
        outputs = (layer.weight @ rows.T).T.contiguous()
        outputs = outputs.view(*inputs.shape[:-1], -1)
        return outputs if layer.bias is None else outputs.add_(layer.bias)

    return forward


def _casting_once(dtype: Any, layer: Any) -> Forward:
    """Keep the cast weights. Lightning turns autocast's own cache off, so each token would cast them again."""
    from torch.nn.functional import linear

    @cache
    def cast_parameters() -> tuple[Any, Any]:
        bias = None if layer.bias is None else layer.bias.to(dtype)
        return layer.weight.to(dtype), bias

    return lambda inputs: linear(inputs, *cast_parameters())


def _choose_products(model: Any) -> Callable[[Any], Forward] | None:
    """Return the function that gives each layer a quicker forward pass, if there is one for this device and type."""
    import torch

    device_type = model.device.type
    if device_type not in ("cpu", "cuda", "mps") or model.dtype != torch.float32:
        return None
    if torch.is_autocast_enabled(device_type):
        return partial(_casting_once, torch.get_autocast_dtype(device_type))
    if device_type == "cpu" and torch.backends.mkl.is_available():
        return partial(_with_weights_first, _FEW_ROWS if torch.get_num_threads() > 1 else _FEW_ROWS_FOR_ONE_THREAD)
    return None


@contextmanager
def quick_products(model: Any) -> Iterator[None]:
    """Speed up a model's linear layers for a while, in which its weights must not change."""
    from torch import nn

    make_forward = _choose_products(model)
    if make_forward is None:
        yield
        return
    layers = [module for module in model.modules() if type(module) is nn.Linear and "forward" not in vars(module)]
    for layer in layers:
        vars(layer)["forward"] = make_forward(layer)
    try:
        yield
    finally:
        for layer in layers:
            vars(layer).pop("forward", None)  # Another thread may have removed it already.
