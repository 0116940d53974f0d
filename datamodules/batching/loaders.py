"""The loaders that Lightning asks for, made to suit its trainer."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
from lightning import Trainer
from lightning.pytorch.accelerators import MPSAccelerator, XLAAccelerator
from lightning.pytorch.callbacks import GradientAccumulationScheduler

from datamodules.batch import Needs
from datamodules.batching import accumulation
from datamodules.batching.examples import Examples
from datamodules.batching.loader import StepLoader
from datamodules.batching.plan import FROM_THE_BEGINNING, LongestFirst, Plan, PlanStart
from datamodules.batching.timeline import Timeline
from datamodules.errors import DataError


@runtime_checkable
class CompilesShapes(Protocol):
    """An accelerator that says whether it compiles each shape that it meets."""

    compiles_shapes: bool


@dataclass
class BatchOptions:
    """The options of these names that `TextDataModule` takes. Its constructor describes them."""

    eval_batch_size: int | None
    packing: bool
    static_shapes: bool | None
    num_workers: int | None


def _is_unlimited(limit: int | float) -> bool:
    """Return whether one of Lightning's limits on batches allows all. The integer 1 allows only one."""
    return isinstance(limit, float) and limit == 1.0


@dataclass
class Loaders:
    """Makes the loaders of a data module.

    Attributes:
        trainer: The trainer that will read them. Without one, they are for one device and no accumulation.
        needs: What the model's batches depend on.
        pad_id: The token that fills the rows.
        global_batch_size: The number of examples in one optimiser step.
        options: The data module's other options for batches.
        start: Where in the run the plan of the training split begins.
    """

    trainer: Trainer | None
    needs: Needs
    pad_id: int
    global_batch_size: int
    options: BatchOptions
    start: PlanStart = FROM_THE_BEGINNING

    def steps_per_epoch(self, examples: Examples) -> int:
        """Return the steps in an epoch of training, within the trainer's `limit_train_batches`."""
        steps = Plan(len(examples), self.global_batch_size).steps_per_epoch
        limit = self.trainer.limit_train_batches if self.trainer else 1.0
        # An integer limit counts microbatches, and a float is a share of the epoch.
        allowed = math.ceil(limit / self._accumulation) if isinstance(limit, int) else int(steps * limit)
        return max(1, min(steps, allowed))

    def timeline(self, examples: Examples, seed: int) -> Timeline:
        """Return the epochs and the tokens of the steps that `for_training` serves."""
        return Timeline(
            length=self.steps_per_epoch(examples),
            steps_to_merge=self._steps_to_merge,
            start=self.start,
            examples=examples,
            plan=Plan(len(examples), self.global_batch_size, seed),
            overfits=self._overfits,
        )

    def make_room_for_windows(self, examples: Examples, seed: int, limit: int) -> None:
        """Raise the trainer's accumulation for documents of several windows, where Lightning allows any."""
        trainer = self.trainer
        if trainer is None or self._steps_to_merge is not None or not trainer.lightning_module.automatic_optimization:
            return
        plan = Plan(len(examples), self.global_batch_size, seed)
        accumulation.make_room_for_windows(trainer, examples, plan, limit, self.steps_per_epoch(examples))

    def for_training(self, examples: Examples, seed: int, class_weights: Sequence[float] | None = None) -> StepLoader:
        """Return a loader for the epoch that the trainer is in, which starts at the step that it has reached."""
        loader = self._loader(examples, Plan(len(examples), self.global_batch_size, seed))
        loader.class_weights = class_weights
        trainer = self.trainer
        if trainer is None:
            return loader

        def steps_done() -> int:
            if self._accumulation != loader.accumulation:
                raise DataError("accumulate_grad_batches has changed within a run. Use GradientAccumulationScheduler.")
            return trainer.global_step

        loader.steps_done = steps_done
        loader.steps_per_epoch = self.steps_per_epoch(examples)
        loader.accumulation = self._accumulation
        loader.steps_to_merge = self._steps_to_merge
        loader.overfits = self._overfits
        loader.start = self.start
        if not _is_unlimited(trainer.limit_train_batches):
            # Lightning would cut the shortened epoch again, and in the middle of a step.
            trainer.limit_train_batches = len(loader)
        return loader

    def for_evaluation(self, split: str, examples: Examples, generates: bool) -> StepLoader:
        """Return a loader that goes through a split once.

        Generation takes as long for a batch as for its longest example, so it sorts the examples where it may.
        """
        batch_size = self.options.eval_batch_size or math.ceil(self.global_batch_size / self._accumulation)
        if split == "predict" and self.needs.generated_rows is not None:
            generates = True  # Pretraining does so too, although its scores need no generation.
        if not generates or not self._may_sort(split):
            return self._loader(examples, Plan(len(examples), batch_size))

        def input_lengths(indices: np.ndarray) -> np.ndarray:
            return examples.sizes(indices, epoch=0)[:, 0]

        return self._loader(examples, LongestFirst(len(examples), batch_size, input_lengths, self._generation_room))

    def _generation_room(self, input_length: int) -> int:
        """Return how many inputs all devices can generate for at once, or 0 if the user has set that."""
        if self.options.eval_batch_size or self.needs.generated_rows is None or self.trainer is None:
            return 0
        return self.needs.generated_rows(input_length) * self.trainer.world_size

    @property
    def _overfits(self) -> bool:
        return self.trainer is not None and bool(self.trainer.overfit_batches)  # type: ignore[attr-defined]

    @property
    def _steps_to_merge(self) -> Callable[[int], int] | None:
        """The schedule of the trainer's `GradientAccumulationScheduler`, if it has one.

        That callback is there to grow the batch, so it merges steps, where plain accumulation splits one.
        """
        if self.trainer is None:
            return None
        for callback in self.trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(callback, GradientAccumulationScheduler):
                return callback.get_accumulate_grad_batches
        return None

    @property
    def _accumulation(self) -> int:
        """The number of microbatches into which each device splits its share of a step."""
        if self.trainer is None or self._steps_to_merge is not None:
            return 1
        return self.trainer.accumulate_grad_batches

    def _loader(self, examples: Examples, plan: Plan) -> StepLoader:
        return StepLoader(
            dataset=examples,
            plan=plan,
            steps_per_epoch=plan.steps_per_epoch,
            pad_id=self.pad_id,
            packing=self.options.packing,
            static_shapes=self._has_static_shapes(is_training=plan.seed is not None),
            rank=self.trainer.global_rank if self.trainer else 0,
            world_size=self.trainer.world_size if self.trainer else 1,
            workers=self._worker_count(),
            hidden_size=self.needs.hidden_size,
        )

    def _worker_count(self) -> int:
        if self.options.num_workers is not None:
            return self.options.num_workers
        if self.trainer is None or self.trainer.strategy.root_device.type == "cpu":
            return 0  # On the CPU a worker would only take a core from the model.
        return 1

    def _has_static_shapes(self, is_training: bool) -> bool:
        """Return what the user chose, or else whether the device or the module compiles each shape."""
        if self.options.static_shapes is not None:
            return self.options.static_shapes
        if self.trainer is None:
            return False
        if is_training and self.needs.static_training:
            return True
        accelerator = self.trainer.accelerator
        if is_training and isinstance(accelerator, MPSAccelerator):
            return True  # Apple's GPU keeps a graph for each shape that it has met, so its memory would keep growing.
        if isinstance(accelerator, CompilesShapes):
            return accelerator.compiles_shapes
        return isinstance(accelerator, XLAAccelerator)

    def _may_sort(self, split: str) -> bool:
        """Return whether a split may come in another order than its own, because nobody would see that."""
        trainer = self.trainer
        if trainer is None or trainer.state.status != "running":
            return False  # The user has asked for the loader, and will read it.
        if self._has_static_shapes(is_training=False):
            return False
        if trainer.state.fn == "predict" and trainer.predict_loop.return_predictions:
            return False
        if split == "val" and self.needs.ordered_validation:
            return False
        # With a limit, sorting would change which examples are evaluated.
        return _is_unlimited(getattr(trainer, f"limit_{split}_batches"))
