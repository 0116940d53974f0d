"""Sampling in which an output is a function of the seed and its input, whatever else is in the batch."""

import zlib
from contextlib import AbstractContextManager, nullcontext
from typing import Any


def _draws_by_row(seeds: list[int]) -> AbstractContextManager[Any]:
    """Return a context in which each row is sampled by its own generator, on the host.

    `generate` takes no generator, and draws for a whole batch with one call of `torch.multinomial`.
    """
    import torch

    generators = [torch.Generator().manual_seed(seed) for seed in seeds]

    class DrawsByRow(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            kwargs = kwargs or {}
            if function is not torch.multinomial:
                return function(*args, **kwargs)
            probabilities, *other_args = args
            drawn = [
                function(row, *other_args, **kwargs, generator=generator)
                for row, generator in zip(probabilities.cpu(), generators, strict=True)
            ]
            return torch.stack(drawn).to(probabilities.device)

    return DrawsByRow()


def seeded_sampling(generation_config: Any, seed: int, ids: Any, mask: Any) -> AbstractContextManager[Any]:
    """Return the context in which to call `generate` on a padded batch. It does nothing unless the model samples."""
    if not generation_config.do_sample:
        return nullcontext()
    seeds = []
    for row, is_real in zip(ids.cpu(), mask.cpu().bool(), strict=True):
        content = repr([seed, *row[is_real].tolist()])
        seeds.append(zlib.crc32(content.encode()))
    return _draws_by_row(seeds)
