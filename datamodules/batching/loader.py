"""Plan, split and pack, joined into the iterable that Lightning reads."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from datamodules.batch import Batch, Example
from datamodules.batching.examples import Examples
from datamodules.batching.microbatches import split_microbatches
from datamodules.batching.pack import count_labels, pack, weight_of
from datamodules.batching.plan import FROM_THE_BEGINNING, Epochs, Plan, PlanStart, derive_seed
from datamodules.batching.shapes import Shape, Shapes, choose_shapes
from datamodules.batching.workers import ordered_map
from datamodules.errors import DataError

_SAMPLED_MICROBATCHES = 256
_SCANNED_AT_ONCE = 2**16


def _no_steps() -> int:
    return 0


def _require_planned_labels(examples: Sequence[Example], planned: int) -> None:
    """Raise if examples have other labels than the loss is divided by. It would be no mean."""
    counted = count_labels(examples)
    if counted != planned:
        raise DataError(
            f"A batch has {counted:,} labels, and its plan has {planned:,}. The examples' sizes, or a denoiser's "
            "counts, have to agree with what is taken, and all that is random has to follow from the seed."
        )


@dataclass
class StepLoader:
    """Yields one device's batches, `accumulation` of them for every step.

    It holds no position: each pass starts at the step that `steps_done` gives. It is not a
    `DataLoader`, so Lightning adds no sampler, which would fill uneven microbatches with repeats.

    Attributes:
        dataset: The examples of the split.
        plan: Which of them each step holds.
        steps_per_epoch: How many of the plan's steps an epoch takes. A limit on batches makes it fewer than all.
        pad_id: The token that fills the rows.
        packing: Whether a row may hold several examples.
        static_shapes: Whether all batches have one of a few shapes.
        rank: The number of this device.
        world_size: The number of devices.
        accumulation: The number of microbatches that each device has in a step.
        workers: The number of threads that build batches ahead.
        steps_done: Returns the number of optimiser steps that the run has taken.
        hidden_size: The model's width, by which static shapes are chosen.
        steps_to_merge: See `Epochs`.
        overfits: Whether every epoch has the examples of the first.
        class_weights: What each class counts for in the divisor of the loss, if not 1.
        start: See `Epochs`.
    """

    dataset: Examples
    plan: Plan
    steps_per_epoch: int
    pad_id: int
    packing: bool
    static_shapes: bool = False
    rank: int = 0
    world_size: int = 1
    accumulation: int = 1
    workers: int = 0
    steps_done: Callable[[], int] = _no_steps
    hidden_size: int = 512
    steps_to_merge: Callable[[int], int] | None = None
    overfits: bool = False
    class_weights: Sequence[float] | None = None
    start: PlanStart = FROM_THE_BEGINNING

    def __len__(self) -> int:
        return self.steps_per_epoch * self.accumulation

    def __iter__(self) -> Iterator[Batch]:
        # This is a generator, so that the position is read late: the tuner asks for an iterator, and then rewinds.
        epoch, first_step = Epochs(self.steps_per_epoch, self.steps_to_merge, self.start).locate(self.steps_done())
        stride = self.steps_to_merge(epoch) if self.steps_to_merge else 1
        end = self.steps_per_epoch

        def build(step: int) -> list[Batch]:
            plan_steps = min(stride, end - step)
            return self.batches(epoch, step, plan_steps)

        for batches in ordered_map(build, range(first_step, end, stride), self.workers):
            yield from batches

    def state_dict(self) -> dict[str, Any]:
        """Return nothing. Without this method and the next, Lightning warns that a resume is not reliable."""
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Do nothing, since the position comes from `steps_done`."""

    @cached_property
    def _always_joins_windows(self) -> bool:
        """With static shapes, a batch without a long text must run the same graph as one with."""
        return self.static_shapes and self.dataset.most_windows(1) > 1

    def batches(self, epoch: int, step: int, plan_steps: int = 1) -> list[Batch]:
        """Return this device's batches for one optimiser step, which is `plan_steps` steps of the plan from `step`."""
        data_epoch = 0 if self.overfits else epoch
        indices = np.concatenate([self.plan.examples(data_epoch, step + later) for later in range(plan_steps)])
        sizes = self.dataset.sizes(indices, data_epoch)
        lengths = sizes[:, :2]
        microbatches = self._split(lengths, plan_steps)
        # An example is known by its position in the step in training, and by its index in the split in evaluation.
        is_training = self.plan.seed is not None
        step_indices = list(range(len(indices))) if is_training else indices.tolist()
        step_targets: float = int(sizes[:, 2].sum())
        if self.class_weights:  # torch too divides a weighted loss by the sum of the weights.
            step_targets = weight_of(self.dataset.take(indices, data_epoch), self.class_weights)

        batches = []
        for number in range(self.rank, len(microbatches), self.world_size):
            positions = microbatches[number]
            # An empty microbatch runs on the step's shortest example, as filler.
            taken = positions or [int(lengths.sum(axis=1).argmin())]
            examples = self.dataset.take(indices[taken], data_epoch)
            if is_training:
                _require_planned_labels(examples, planned=int(sizes[taken, 2].sum()))
            batch = pack(
                examples,
                self.pad_id,
                packing=self.packing,
                shapes=self.shapes,
                filler=not positions,
                all_windows=is_training,
                with_owners=is_training and self._always_joins_windows,
                step_targets=step_targets or 1,
                indices=[step_indices[position] for position in positions],
                step_indices=step_indices,
                seed=derive_seed(self.plan.seed or 0, "dropout", epoch, step, number),
            )
            batch.step_tokens = int(lengths.sum())
            batches.append(batch)
        return batches

    @property
    def _microbatches_per_step(self) -> int:
        return self.world_size * self.accumulation

    @property
    def _most_examples(self) -> int:
        """The number of examples in a microbatch, when all hold equally many."""
        step_size = min(self.plan.batch_size, self.plan.size)
        return math.ceil(step_size / self._microbatches_per_step)

    def _split(self, lengths: np.ndarray, plan_steps: int = 1) -> list[list[int]]:
        """Return for each microbatch the positions in the step of its examples."""
        most_examples = self._most_examples if self.static_shapes else None
        return split_microbatches(lengths.sum(axis=1), self._microbatches_per_step * plan_steps, most_examples)

    @cached_property
    def shapes(self) -> Shapes | None:
        """The shapes of all batches to come, if they are static. Every device works out the same."""
        if not self.static_shapes:
            return None
        longest_input, longest_target = self.dataset.longest()
        most_windows = self.dataset.most_windows(self._most_examples)
        worst = Shape(rows=most_windows, input_width=longest_input, target_width=longest_target)
        step_count = min(self.plan.steps_per_epoch, math.ceil(_SAMPLED_MICROBATCHES / self._microbatches_per_step))
        sampled_steps = np.linspace(0, self.plan.steps_per_epoch - 1, step_count).astype(np.int64)
        sample = []
        for step in sampled_steps.tolist():
            indices = self.plan.examples(epoch=0, step=step)
            lengths = self.dataset.sizes(indices, epoch=0)[:, :2]
            for positions in filter(None, self._split(lengths)):
                has_windows = most_windows > self._most_examples
                sample.append(self._window_lengths(indices[positions]) if has_windows else lengths[positions])
        return choose_shapes(sample, worst, packing=self.packing, hidden_size=self.hidden_size)

    def _window_lengths(self, indices: np.ndarray) -> np.ndarray:
        examples = self.dataset.take(indices, epoch=0)
        return np.array([(len(window.input_ids), 0) for example in examples for window in example.windows])

    def heaviest_steps(self, steps: int) -> set[tuple[int, int]]:
        """Return the epoch and the step of those among a run's first `steps` that may need the most memory.

        They are the steps with the most tokens in all, in the inputs and in the targets, and those with the longest
        input and the longest target.
        """
        heaviest: dict[int, tuple[int, int]] = {}
        largest_values: dict[int, int] = {}
        for epoch, first_step, lengths in self._scan(steps):
            step_starts = np.arange(0, len(lengths), self.plan.batch_size)
            tokens = np.add.reduceat(lengths, step_starts)
            longest = np.maximum.reduceat(lengths, step_starts)
            measures = [tokens.sum(axis=1), tokens[:, 0], tokens[:, 1], longest[:, 0], longest[:, 1]]
            for measure, values in enumerate(measures):
                if values.max() > largest_values.get(measure, 0):
                    largest_values[measure] = int(values.max())
                    heaviest[measure] = (epoch, first_step + int(values.argmax()))
        return set(heaviest.values())

    def _scan(self, steps: int) -> Iterator[tuple[int, int, np.ndarray]]:
        """Go through a run's first `steps` in blocks. Yield each block's epoch, first step, and examples' lengths."""
        batch_size = self.plan.batch_size
        steps_per_block = max(1, _SCANNED_AT_ONCE // batch_size)
        # The order of the examples does not depend on the batch size, so a block is one step of a coarser plan.
        blocks = replace(self.plan, batch_size=batch_size * steps_per_block)
        for epoch in range(math.ceil(steps / self.steps_per_epoch)):
            end = min(self.steps_per_epoch, steps - epoch * self.steps_per_epoch)
            for block, first_step in enumerate(range(0, end, steps_per_block)):
                indices = blocks.examples(epoch, block)[: (end - first_step) * batch_size]
                yield epoch, first_step, self.dataset.sizes(indices, epoch)[:, :2]
