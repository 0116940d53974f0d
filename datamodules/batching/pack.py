"""Packing: a microbatch laid into a few rows, several examples to a row.

A slot is the place of one token in the flattened rows.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from datamodules.batch import IGNORE, Batch, Example, Rows
from datamodules.batching.rows import assign_rows
from datamodules.batching.shapes import Shapes

_OVERFLOW_TOKENS = 4096


class _Frame(NamedTuple):
    """The sizes of one side of a batch: its rows, their width, its sequences, and the most tokens of one."""

    rows: int
    width: int
    sequences: int
    longest: int


def pack(
    examples: Sequence[Example],
    pad_id: int,
    *,
    packing: bool = True,
    shapes: Shapes | None = None,
    filler: bool = False,
    all_windows: bool = False,
    with_owners: bool = False,
    step_targets: float | None = None,
    indices: Sequence[int] | None = None,
    step_indices: Sequence[int] | None = None,
    seed: int = 0,
) -> Batch:
    """Build a batch. By default the examples are a whole step.

    Args:
        examples: The examples, which all have the same kind of label or none.
        pad_id: The token that fills the rows.
        packing: Whether a row may hold several examples.
        shapes: The shapes that the batch may have, if they are static.
        filler: Whether the examples only give the model something to run on, and have no weight. A device with an
            empty microbatch must still take part in the collectives of the others.
        all_windows: Whether the further windows of long examples are laid into the batch itself, so that one backward
            pass goes through them all. Otherwise they are its `overflow`, which takes less memory.
        with_owners: Whether the batch has `owners` even if each of its examples is one window.
        step_targets: This and the remaining arguments are the fields of `Batch` of the same names.
    """
    windows = [window for example in examples for window in example.windows] if all_windows else examples
    has_further_windows = len(windows) > len(examples)
    input_ids = [window.input_ids for window in windows]
    target_ids = [example.target_ids for example in examples if example.target_ids is not None]
    token_types = [window.token_types for window in windows if window.token_types is not None]
    token_labels = [example.token_labels for example in examples if example.token_labels is not None]
    example_labels = [example.label for example in examples if example.label is not None]
    lengths = np.zeros((len(windows), 2), dtype=np.int64)
    lengths[:, 0] = [len(ids) for ids in input_ids]
    if target_ids:
        lengths[:, 1] = [len(ids) for ids in target_ids]

    rows, input_frame, target_frame = _arrange(lengths, packing, shapes)
    inputs = _lay_out(input_ids, rows, pad_id, input_frame)
    targets = _lay_out(target_ids, rows, pad_id, target_frame) if target_ids else None
    slots = inputs.ids.numel()

    labels = None
    labelled = None
    if example_labels:
        labels = _stack_labels(example_labels, count=len(inputs.starts) if shapes else len(examples))
    if token_labels:
        labels = _lay_out_like(inputs, token_labels, fill=IGNORE)
        labelled = _labelled_slots(inputs, labels, label_share=examples[0].label_share if shapes else None)
    if targets is not None:
        labels = torch.from_numpy(np.where(targets.segments.numpy(), targets.ids.numpy(), IGNORE))
        slots += targets.ids.numel()
    if filler and labels is not None:
        labels = torch.full_like(labels, np.nan if labels.is_floating_point() else IGNORE)
    if step_targets is None:
        step_targets = count_labels(examples)

    return Batch(
        inputs=inputs,
        targets=targets,
        token_types=_lay_out_like(inputs, token_types, fill=0) if token_types else None,
        labels=labels,
        step_targets=step_targets,
        packed=packing,
        static=shapes is not None,
        examples=[] if filler else list(examples),
        indices=list(range(len(examples)) if indices is None else indices),
        step_indices=list(step_indices or range(len(examples))),
        seed=seed,
        tokens=0 if filler else int(lengths.sum()),
        slots=slots,
        labelled=labelled,
        overflow=[] if filler or all_windows else _pack_overflow(examples, pad_id, packing, shapes),
        owners=_owners(examples, len(inputs.starts)) if has_further_windows or with_owners else None,
    )


def _owners(examples: Sequence[Example], sequence_count: int) -> torch.Tensor:
    """Return the example of each sequence. A static batch's spare ones each belong to a row without a label."""
    owners = [row for row, example in enumerate(examples) for _ in example.windows]
    return torch.tensor([*owners, *range(len(owners), sequence_count)])


def weight_of(examples: Sequence[Example], class_weights: Sequence[float]) -> float:
    """Return the sum of the weights of the examples' classes or tags."""
    labels = np.concatenate(
        [[example.label] if example.token_labels is None else example.token_labels for example in examples]
    )
    class_ids = labels[labels != IGNORE]
    return float(np.asarray(class_weights)[class_ids].sum())


def _arrange(
    lengths: np.ndarray, packing: bool, shapes: Shapes | None
) -> tuple[np.ndarray, _Frame | None, _Frame | None]:
    """Return the row of each example, and for static shapes the frames of the inputs and of the targets."""
    if shapes is None:
        rows = assign_rows(lengths) if packing else np.arange(len(lengths))
        return rows, None, None
    rows, shape = shapes.fit(lengths)
    worst = shapes.worst  # It has a row for each example, so its rows are the most sequences of any batch.
    input_frame = _Frame(
        rows=shape.rows,
        width=shape.input_width,
        sequences=worst.rows,
        longest=min(shape.input_width, worst.input_width),
    )
    target_frame = _Frame(
        rows=shape.rows,
        width=shape.target_width,
        sequences=worst.rows,
        longest=min(shape.target_width, worst.target_width),
    )
    return rows, input_frame, target_frame


def _lay_out(sequences: Sequence[np.ndarray], rows: np.ndarray, pad_id: int, frame: _Frame | None) -> Rows:
    """Write each sequence into its row, after those that are already there.

    With a `frame`, all sizes are padded to it. Each of its spare sequences is then the first slot over again.
    """
    row_ends = [0] * (int(rows.max()) + 1)
    columns = []
    for row, sequence in zip(rows.tolist(), sequences, strict=True):
        columns.append(row_ends[row])
        row_ends[row] += len(sequence)
    lengths = np.array(list(map(len, sequences)))
    if frame is None:
        frame = _Frame(rows=len(row_ends), width=max(row_ends), sequences=len(sequences), longest=int(lengths.max()))
    starts = rows * frame.width + columns

    # For each token of the joined sequences: its position in its sequence, its segment, and its slot.
    tokens_before = lengths.cumsum() - lengths
    positions = np.arange(lengths.sum()) - np.repeat(tokens_before, lengths)
    segments = np.repeat(np.arange(1, len(lengths) + 1), lengths)
    slots = np.repeat(starts, lengths) + positions

    def scatter(values: np.ndarray, padding: int) -> torch.Tensor:
        flat = np.full(frame.rows * frame.width, padding, dtype=np.int64)
        flat[slots] = values
        return torch.from_numpy(flat.reshape(frame.rows, frame.width))

    spare_starts = np.zeros(frame.sequences - len(sequences), dtype=np.int64)
    spare_lengths = spare_starts + 1
    return Rows(
        ids=scatter(np.concatenate(sequences), padding=pad_id),
        segments=scatter(segments, padding=0),
        positions=scatter(positions, padding=0),
        starts=torch.from_numpy(np.concatenate([starts, spare_starts])),
        lengths=torch.from_numpy(np.concatenate([lengths, spare_lengths])),
        longest=frame.longest,
    )


def _lay_out_like(rows: Rows, sequences: Sequence[np.ndarray], fill: int) -> torch.Tensor:
    """Lay out sequences in the same slots as those of `rows`, which have the same lengths."""
    segments = rows.segments.numpy()
    # Where each segment begins in the joined sequences. The first 0 is for padding, which is segment 0.
    segment_starts = np.cumsum([0, 0, *map(len, sequences)])
    values = np.concatenate(sequences)[segment_starts[segments] + rows.positions.numpy()]
    return torch.from_numpy(np.where(segments, values.astype(np.int64), fill))


def _stack_labels(labels: list[Any], count: int) -> torch.Tensor:
    """Stack one label for each example, and pad them to `count`."""
    values = np.array(labels)
    is_float = values.dtype.kind == "f"
    fill = np.nan if is_float else IGNORE  # Any real number could be a true label.
    padding = np.full((count - len(values), *values.shape[1:]), fill)
    stacked = np.concatenate([values, padding])
    return torch.from_numpy(stacked.astype(np.float32 if is_float else np.int64))


def _labelled_slots(inputs: Rows, labels: torch.Tensor, label_share: float | None) -> torch.Tensor:
    """Return the slots that have a label, example by example, padded with a slot that has none.

    With a `label_share`, the padded size depends only on the batch's shape, but for a rare batch with more labels.
    """
    has_label = labels.numpy().ravel() != IGNORE
    slots = np.flatnonzero(has_label)
    segments = inputs.segments.numpy().ravel()[slots]
    slots = slots[segments.argsort(kind="stable")]
    size = max(1, len(slots))
    if label_share is not None:
        slot_count = len(has_label)
        # Each sequence may round its number of labels up by one.
        usual_size = min(slot_count, math.ceil(label_share * slot_count) + len(inputs.starts))
        size = usual_size if size <= usual_size else slot_count
    unlabelled_slot = has_label.argmin()
    return torch.from_numpy(np.pad(slots, (0, size - len(slots)), constant_values=unlabelled_slot))


def count_labels(examples: Sequence[Example]) -> int:
    """Return the number of labels that count in the loss, whichever kind the examples have."""
    count = 0
    for example in examples:
        if example.target_ids is not None:
            count += len(example.target_ids)
        elif example.label is not None:
            count += 1
        elif example.token_labels is not None:
            count += int((example.token_labels != IGNORE).sum())
    return count


def _pack_overflow(examples: Sequence[Example], pad_id: int, packing: bool, shapes: Shapes | None) -> list[Batch]:
    """Pack the further windows of long examples into batches as large as the first, or of some thousand tokens."""
    windows = [window for example in examples for window in example.overflow]
    longest = max((len(window.input_ids) for window in windows), default=1)
    size = shapes.worst.rows if shapes else max(len(examples), _OVERFLOW_TOKENS // longest)
    batches = []
    for start in range(0, len(windows), size):
        batches.append(pack(windows[start : start + size], pad_id, packing=packing, shapes=shapes))
    return batches
