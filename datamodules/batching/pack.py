"""Packing: a microbatch laid into a few rows, several examples to a row."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from datamodules.batch import IGNORE, Batch, Example, Rows
from datamodules.batching.rows import assign_rows
from datamodules.batching.shapes import Shapes

_WINDOWS_AT_ONCE = 8


class _Frame(NamedTuple):
    """The fixed sizes of one side of a batch."""

    rows: int
    width: int
    sequences: int
    longest: int


def lay_out(sequences: Sequence[np.ndarray], rows: np.ndarray, fill: int, frame: _Frame | None = None) -> Rows:
    """Write each sequence into its row, after those that are already there.

    A `frame` pads all sizes. Its spare sequences are the first slot over again.
    """
    ends, columns = [0] * (int(rows.max()) + 1), []
    for row, sequence in zip(rows.tolist(), sequences, strict=True):
        columns.append(ends[row])
        ends[row] += len(sequence)
    lengths = np.array(list(map(len, sequences)))
    frame = frame or _Frame(len(ends), max(ends), len(sequences), int(lengths.max()))
    shape, spare = (frame.rows, frame.width), np.zeros(frame.sequences - len(sequences), dtype=np.int64)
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
        starts=torch.from_numpy(np.concatenate([starts, spare])),
        lengths=torch.from_numpy(np.concatenate([lengths, spare + 1])),
        longest=frame.longest,
    )


def _like(rows: Rows, sequences: Sequence[np.ndarray], fill: int = 0) -> torch.Tensor:
    """Sequences of the lengths of those in `rows`, laid out alike."""
    segments, firsts = rows.segments.numpy(), np.cumsum([0, 0, *map(len, sequences)])
    values = np.concatenate(sequences)[firsts[segments] + rows.positions.numpy()]
    return torch.from_numpy(np.where(segments, values.astype(np.int64), fill))


def _stacked(labels: list[Any], count: int) -> torch.Tensor:
    """One label an example, and filler up to `count`. No real number could stand for filler."""
    values = np.array(labels)
    fill, dtype = (np.nan, np.float32) if values.dtype.kind == "f" else (IGNORE, np.int64)
    return torch.from_numpy(
        np.concatenate([values, np.full((count - len(values), *values.shape[1:]), fill)]).astype(dtype)
    )


def _labelled_slots(inputs: Rows, labels: torch.Tensor, share: float | None) -> torch.Tensor:
    """With a `share`, their number depends only on the batch's shape, but for a rare batch that has more."""
    has_label = labels.numpy().ravel() != IGNORE
    slots = np.flatnonzero(has_label)
    slots = slots[inputs.segments.numpy().ravel()[slots].argsort(kind="stable")]
    size = max(1, len(slots))
    if share is not None:
        usual = min(len(has_label), math.ceil(share * len(has_label)) + len(inputs.starts))
        size = usual if size <= usual else len(has_label)
    return torch.from_numpy(np.pad(slots, (0, size - len(slots)), constant_values=has_label.argmin()))


def weight_of(examples: Sequence[Example], class_weights: Sequence[float]) -> float:
    """The sum of the weights of the examples' classes or tags."""
    labels = np.concatenate([[each.label] if each.token_labels is None else each.token_labels for each in examples])
    return float(np.asarray(class_weights)[labels[labels != IGNORE]].sum())


def pack(
    examples: Sequence[Example],
    pad_id: int,
    *,
    packing: bool = True,
    shapes: Shapes | None = None,
    filler: bool = False,
    step_targets: float | None = None,
    indices: Sequence[int] | None = None,
    step_indices: Sequence[int] | None = None,
    seed: int = 0,
) -> Batch:
    """Build a batch. By default the examples are a whole step.

    With `filler` they only give the model something to run on and have no weight: a device with
    an empty microbatch must still take part in the collectives of the others.
    """
    target_ids = [each.target_ids for each in examples if each.target_ids is not None]
    token_types = [each.token_types for each in examples if each.token_types is not None]
    classes = [each.label for each in examples if each.label is not None]
    lengths = np.zeros((len(examples), 2), dtype=np.int64)
    lengths[:, 0] = [len(each.input_ids) for each in examples]
    lengths[:, 1] = [len(ids) for ids in target_ids] or 0
    frames: list[_Frame | None] = [None, None]
    if shapes is None:
        rows = assign_rows(lengths) if packing else np.arange(len(examples))
    else:
        rows, shape = shapes.fit(lengths)
        frames = [
            _Frame(shape.rows, shape[side], shapes.worst.rows, min(shape[side], shapes.worst[side])) for side in (1, 2)
        ]

    inputs = lay_out([each.input_ids for each in examples], rows, pad_id, frames[0])
    targets = lay_out(target_ids, rows, pad_id, frames[1]) if target_ids else None
    labels = _stacked(classes, len(inputs.starts)) if classes else None
    labelled = None
    if token_labels := [each.token_labels for each in examples if each.token_labels is not None]:
        labels = _like(inputs, token_labels, IGNORE)
        labelled = _labelled_slots(inputs, labels, examples[0].label_share if shapes else None)
    if targets is not None:
        labels = torch.from_numpy(np.where(targets.segments.numpy(), targets.ids.numpy(), IGNORE))
    windows = [] if filler else [window for each in examples for window in each.overflow]
    size = shapes.worst.rows if shapes else max(len(examples), _WINDOWS_AT_ONCE)
    if filler and labels is not None:
        labels = torch.full_like(labels, np.nan if labels.is_floating_point() else IGNORE)
    if step_targets is None:
        step_targets = (
            int(lengths[:, 1].sum()) or len(classes) or sum(int((each != IGNORE).sum()) for each in token_labels)
        )
    return Batch(
        inputs=inputs,
        targets=targets,
        token_types=_like(inputs, token_types) if token_types else None,
        labels=labels,
        step_targets=step_targets,
        packed=packing,
        static=shapes is not None,
        examples=[] if filler else list(examples),
        indices=list(range(len(examples)) if indices is None else indices),
        step_indices=list(step_indices or range(len(examples))),
        seed=seed,
        tokens=0 if filler else int(lengths.sum()),
        slots=inputs.ids.numel() + (0 if targets is None else targets.ids.numel()),
        labelled=labelled,
        overflow=[
            pack(windows[at : at + size], pad_id, packing=packing, shapes=shapes) for at in range(0, len(windows), size)
        ],
    )
