"""Leaves out of a training step the windows that get no gradient.

A document's logit is the highest of its windows', so only as many windows learn as there are labels. A forward pass
without gradients finds them, at a third of the cost of training on all.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from datamodules.batch import Batch
from datamodules.batching.pack import pack

_MAX_WINNING_SHARE = 0.5


def saves_time(batch: Batch, output_count: int) -> bool:
    """Return whether so few of a batch's windows can win that a second pass over them is worth it."""
    if batch.owners is None or batch.static or not batch.examples:
        return False
    most_winners = sum(min(len(example.windows), output_count) for example in batch.examples)
    return most_winners <= _MAX_WINNING_SHARE * len(batch.owners)


def with_winners_only(batch: Batch, logits_of: Callable[[Batch], Tensor], pad_id: int) -> Batch:
    """Return the batch with only those windows that have one of their document's highest logits."""
    with torch.no_grad():
        logits = logits_of(batch).cpu()
    # Autocast would keep the weights that it has cast here, without their gradient, for the pass that follows.
    torch.clear_autocast_cache()
    window_counts = [len(example.windows) for example in batch.examples]
    examples = []
    for example, its_logits in zip(batch.examples, logits.split(window_counts), strict=True):
        windows = example.windows
        first, *others = (windows[number] for number in its_logits.argmax(dim=0).unique().tolist())
        examples.append(replace(example, input_ids=first.input_ids, token_types=first.token_types, overflow=others))
    winners = pack(examples, pad_id, packing=batch.packed, all_windows=True).to(batch.inputs.ids.device)
    return replace(batch, inputs=winners.inputs, token_types=winners.token_types, owners=winners.owners)
