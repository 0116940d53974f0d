"""The pack: a share laid into a few rows, several examples to a row.

One long row has no padding, but attention costs the square of its width. Many short rows are
cheap to attend over, but harder to fill evenly. The packer starts near `_ROW_TOKENS` a row and
widens the rows while the padding that this saves outweighs the attention that it adds.
"""

from collections.abc import Sequence

import numpy as np
import torch

from datamodules.batch import IGNORE, Batch, Example, Rows

_ROW_TOKENS = 128
# The row width at which attention costs as much as the linear layers: 6 * d_model, for d_model 512.
_BREAK_EVEN_WIDTH = 3072
_NEGLIGIBLE_PADDING = 0.03


def _balance(lengths: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Spread examples over `count` rows, evenly on both sides. Returns their rows and the widths."""
    loads = np.zeros((count, lengths.shape[1]), dtype=np.int64)
    rows = np.zeros(len(lengths), dtype=np.int64)
    # An example goes where the side on which it is long is still short.
    pull = lengths / np.maximum(lengths.sum(axis=0), 1)
    for index in np.argsort(-lengths.sum(axis=1), kind="stable"):
        rows[index] = row = (loads @ pull[index]).argmin()
        loads[row] += lengths[index]
    _even_out(lengths, rows, loads)
    return rows, loads.max(axis=0)


def _even_out(lengths: np.ndarray, rows: np.ndarray, loads: np.ndarray) -> None:
    """Swap examples out of the fullest row while that helps. It about halves the padding that is left."""
    mean = loads.mean(axis=0)
    for _ in range(2 * len(loads) + 4):
        fullest = ((loads - mean).clip(min=0) ** 2).sum(axis=1).argmax()
        inside = np.flatnonzero(rows == fullest)
        shifts = lengths[inside, None] - lengths[None]
        # How much each swap lowers the sum of the squared loads.
        gains = (shifts * (loads[fullest] - loads[rows] - shifts)).sum(axis=2)
        ours, theirs = np.unravel_index(gains.argmax(), gains.shape)
        if gains[ours, theirs] <= 0:
            return
        loads[fullest] -= shifts[ours, theirs]
        loads[rows[theirs]] += shifts[ours, theirs]
        rows[inside[ours]], rows[theirs] = rows[theirs], fullest


def assign_rows(lengths: np.ndarray) -> np.ndarray:
    """The row of each example, given `[examples, 2]` input and target lengths."""
    if (lengths == lengths[0]).all():
        return np.arange(len(lengths))  # Pretraining's chunks have no padding to save.
    totals = lengths.sum(axis=0)
    count = max(1, int(totals.max()) // max(_ROW_TOKENS, int(lengths.max())))
    # No row can be narrower than the longest example, on either side.
    count = min(
        count, *(int(total // longest) for total, longest in zip(totals, lengths.max(axis=0), strict=True) if longest)
    )
    best_cost, best_rows = np.inf, np.zeros(len(lengths), dtype=np.int64)
    while count:
        rows, widths = _balance(lengths, count)
        cost = count * (widths * (1 + widths / _BREAK_EVEN_WIDTH)).sum()
        if cost < best_cost:
            best_cost, best_rows = cost, rows
        if 1 - totals.sum() / (count * widths.sum()) < _NEGLIGIBLE_PADDING:
            break
        count = count * 2 // 3
    return best_rows


def lay_out(sequences: Sequence[np.ndarray], rows: np.ndarray, fill: int) -> Rows:
    """Write each sequence into its row, after those that are already there."""
    lengths = np.array([len(sequence) for sequence in sequences])
    ends = [0] * (int(rows.max()) + 1)
    columns = np.zeros_like(lengths)
    for index, row in enumerate(rows.tolist()):
        columns[index] = ends[row]
        ends[row] += len(sequences[index])
    shape = (len(ends), max(ends))
    starts = rows * shape[1] + columns
    positions = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
    slots = np.repeat(starts, lengths) + positions

    def spread(values: np.ndarray, padding: int) -> torch.Tensor:
        flat = np.full(shape[0] * shape[1], padding, dtype=np.int64)
        flat[slots] = values
        return torch.from_numpy(flat.reshape(shape))

    return Rows(
        ids=spread(np.concatenate(sequences), fill),
        segments=spread(np.repeat(np.arange(1, len(lengths) + 1), lengths), 0),
        positions=spread(positions, 0),
        starts=torch.from_numpy(starts),
        lengths=torch.from_numpy(lengths),
        longest=int(lengths.max()),
    )


def pack(
    examples: Sequence[Example],
    pad_id: int,
    *,
    packing: bool = True,
    filler: bool = False,
    step_targets: int | None = None,
    places: Sequence[int] | None = None,
    step_places: range | None = None,
    seed: int = 0,
) -> Batch:
    """Build a batch. By default the examples are a whole step.

    With `filler` they only give the model something to run on and have no weight: a device with
    an empty share must still take part in the collectives of the others.
    """
    target_ids = [each.target_ids for each in examples if each.target_ids is not None]
    token_types = [each.token_types for each in examples if each.token_types is not None]
    classes = [each.label for each in examples if each.label is not None]
    lengths = np.zeros((len(examples), 2), dtype=np.int64)
    lengths[:, 0] = [len(each.input_ids) for each in examples]
    lengths[:, 1] = [len(ids) for ids in target_ids] or 0
    rows = assign_rows(lengths) if packing else np.arange(len(examples))

    inputs = lay_out([each.input_ids for each in examples], rows, pad_id)
    targets = lay_out(target_ids, rows, pad_id) if target_ids else None
    labels = torch.tensor(classes) if classes else None
    if targets is not None:
        labels = targets.ids.masked_fill(targets.segments == 0, IGNORE)
    if filler and labels is not None:
        labels = torch.full_like(labels, IGNORE)
    if step_targets is None:
        step_targets = int(lengths[:, 1].sum()) or len(classes)
    return Batch(
        inputs=inputs,
        targets=targets,
        token_types=lay_out(token_types, rows, 0).ids if token_types else None,
        labels=labels,
        step_targets=torch.tensor(step_targets),
        packed=packing,
        examples=[] if filler else list(examples),
        places=list(range(len(examples)) if places is None else places),
        step_start=step_places.start if step_places else 0,
        step_stop=step_places.stop if step_places else len(examples),
        seed=seed,
        tokens=0 if filler else int(lengths.sum()),
        slots=inputs.ids.numel() + (0 if targets is None else targets.ids.numel()),
    )
