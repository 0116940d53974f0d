"""Counts the operations of a training step. A GPU's host launches each, and with short texts the GPU waits for that.

python -m benchmarks.operations

The count needs no GPU. The models have the published depth and a width of 8, and run under bf16 autocast. Views are not
counted. Attention, dropout and the RMS norm count as one operation in each pass, since CUDA has one kernel for each.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import numpy as np
import torch
import transformers
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from datamodules.batch import Example
from datamodules.batching.pack import pack
from lit_models.architectures import EncoderDecoder
from lit_models.speed.fused_layers import fuse_layers
from lit_models.speed.output_head import summed_cross_entropy
from lit_models.training.adafactor import Adafactor, StackedAdafactor

_NARROW = {"d_model": 8, "d_kv": 8, "d_ff": 16, "num_heads": 1, "vocab_size": 32, "decoder_start_token_id": 0}
_V1_1_BASE = {"num_layers": 12, "feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
_FULL_WIDTH = {"d_model": 768, "d_ff": 2048, "num_heads": 12}


class _Counter(TorchDispatchMode):
    """Counts the operations that are no views."""

    def __init__(self) -> None:
        super().__init__()
        self.count = 0
        self.is_paused = False

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_view = function.is_view or str(function) == "aten._unsafe_view.default"
        self.count += not (is_view or self.is_paused)
        return function(*args, **(kwargs or {}))

    @contextmanager
    def as_one(self) -> Iterator[None]:
        self.count += 1
        self.is_paused = True
        yield
        self.is_paused = False


class _Kernel(torch.autograd.Function):
    """Stands for a fused kernel. Its result has the shape of its first argument, and all its values are zero."""

    @staticmethod
    def forward(ctx: Any, counter: _Counter, *tensors: Tensor) -> Tensor:
        ctx.counter = counter
        ctx.tensors = tensors
        with counter.as_one():
            return torch.zeros_like(tensors[0])

    @staticmethod
    def backward(ctx: Any, _gradient: Tensor) -> Any:
        with ctx.counter.as_one():
            return None, *map(torch.zeros_like, ctx.tensors)


def _stand_ins(counter: _Counter) -> dict[str, Callable[..., Any]]:
    return {
        "dropout": lambda hidden, *_, **__: _Kernel.apply(counter, hidden),
        "rms_norm": lambda hidden, _shape, weight, _eps: _Kernel.apply(counter, hidden, weight),
        "scaled_dot_product_attention": lambda query, key, value, attn_mask, **_: _Kernel.apply(
            counter, query, key, value, attn_mask.to(query.dtype)
        ),
    }


def of_both_passes(sizes: dict[str, Any], fused: bool) -> int:
    """Count the operations of a T5's forward and backward pass."""
    model: Any = transformers.T5ForConditionalGeneration(transformers.T5Config(**_NARROW | sizes)).train()
    architecture = EncoderDecoder.of(model.config)
    architecture.prepare(model)
    if fused:
        fuse_layers(model, "cuda")
    batch = pack([Example(np.arange(length), np.arange(4)) for length in (5, 7)], pad_id=0)
    assert batch.targets is not None and batch.labels is not None
    with _Counter() as counter, mock.patch.multiple(torch.nn.functional, **_stand_ins(counter)):  # type: ignore[call-overload]
        with torch.autocast("cpu", torch.bfloat16):
            encoded = architecture.encode(model, batch.inputs, packed=True)
            states = architecture.decode(model, encoded, batch.inputs, batch.targets, packed=True)
            loss = summed_cross_entropy(states.flatten(0, 1), model.lm_head.weight, None, batch.labels.flatten())
        loss.backward()
    return counter.count


def of_optimizer(optimizer_class: type[Adafactor]) -> int:
    """Count the operations of an optimiser's second step on T5 v1.1 base, whose weights have shapes and no values."""
    with torch.device("meta"):
        model = transformers.T5ForConditionalGeneration(transformers.T5Config(**_V1_1_BASE | _FULL_WIDTH))
    for weight in model.parameters():
        weight.grad = torch.empty_like(weight)
    optimizer = optimizer_class(model.parameters(), lr=0.01, scale_parameter=True, relative_step=False)
    optimizer.step()
    with _Counter() as counter:
        optimizer.step()
    return counter.count


def main() -> None:
    """Print the table."""
    print("| Operations | As in `transformers` | In lit-text |\n|---|---|---|")
    for name, sizes in (("t5-small", {}), ("T5 v1.1 base", _V1_1_BASE)):
        print(f"| Both passes of {name} | {of_both_passes(sizes, False):,} | {of_both_passes(sizes, True):,} |")
    print(f"| Adafactor on T5 v1.1 base | {of_optimizer(Adafactor):,} | {of_optimizer(StackedAdafactor):,} |")


if __name__ == "__main__":
    main()
