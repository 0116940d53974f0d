"""Sampling in which an output is a function of the seed and its input, whatever else is in the batch."""

import zlib
from contextlib import nullcontext
from typing import Any


def _draws_by_row(seeds: list[int]) -> Any:
    """`generate` takes no generator, and draws for a whole batch at once. This gives each row one, on the host."""
    import torch

    generators = [torch.Generator().manual_seed(seed) for seed in seeds]

    class DrawsByRow(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if function is not torch.multinomial:
                return function(*args, **kwargs or {})
            rows = zip(args[0].cpu(), generators, strict=True)
            drawn = [function(row, *args[1:], **kwargs or {}, generator=own) for row, own in rows]
            return torch.stack(drawn).to(args[0].device)

    return DrawsByRow()


def seeded(settings: Any, seed: int, ids: Any, mask: Any) -> Any:
    """A context for `generate` with these generation settings, on this padded batch."""
    if not settings.do_sample:
        return nullcontext()
    inputs = (row[real.bool()].tolist() for row, real in zip(ids.cpu(), mask.cpu(), strict=True))
    return _draws_by_row([zlib.crc32(repr([seed, *row]).encode()) for row in inputs])
