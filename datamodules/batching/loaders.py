"""The loaders that Lightning asks for, made to suit its trainer."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from lightning import Trainer
from lightning.pytorch.accelerators import XLAAccelerator
from lightning.pytorch.callbacks import GradientAccumulationScheduler

from datamodules.batch import Needs
from datamodules.batching.examples import Examples
from datamodules.batching.loader import StepLoader
from datamodules.batching.plan import Epochs, LongestFirst, Plan
from datamodules.errors import DataError


@runtime_checkable
class CompilesShapes(Protocol):
    """An accelerator that says whether it compiles each shape that it meets."""

    compiles_shapes: bool


@dataclass
class Loaders:
    """The fields after the first three are the options of the same names of `TextDataModule`."""

    trainer: Trainer | None
    needs: Needs
    pad_id: int
    global_batch_size: int
    packing: bool
    static_shapes: bool | None
    num_workers: int | None

    @property
    def _merged(self) -> Callable[[int], int] | None:
        """Lightning's scheduler is there to grow the batch, so it joins steps, where plain accumulation splits one."""
        callbacks = self.trainer.callbacks if self.trainer else ()  # type: ignore[attr-defined]
        found = (each for each in callbacks if isinstance(each, GradientAccumulationScheduler))
        return next((each.get_accumulate_grad_batches for each in found), None)

    @property
    def _accumulation(self) -> int:
        return self.trainer.accumulate_grad_batches if self.trainer and not self._merged else 1

    def epochs(self, examples: Examples) -> Epochs:
        return Epochs(self.steps_per_epoch(examples), self._merged)

    def steps_per_epoch(self, examples: Examples) -> int:
        steps = Plan(len(examples), self.global_batch_size).steps_per_epoch
        limit = self.trainer.limit_train_batches if self.trainer else 1.0
        allowed = math.ceil(limit / self._accumulation) if isinstance(limit, int) else int(steps * limit)
        return max(1, min(steps, allowed))

    def _has_static_shapes(self, trains: bool) -> bool:
        """As asked; else on a device that compiles each shape, and for the training of a compiled module."""
        if self.static_shapes is not None or self.trainer is None:
            return bool(self.static_shapes)
        device = self.trainer.accelerator
        compiles = device.compiles_shapes if isinstance(device, CompilesShapes) else isinstance(device, XLAAccelerator)
        return compiles or (trains and self.needs.static_training)

    def _loader(self, examples: Examples, plan: Plan) -> StepLoader:
        static = self._has_static_shapes(trains=plan.seed is not None)
        loader = StepLoader(examples, plan, plan.steps_per_epoch, self.pad_id, self.packing, static)
        loader.workers, loader.hidden_size = self.num_workers or 0, self.needs.hidden_size
        if self.trainer is not None:
            loader.rank, loader.world_size = self.trainer.global_rank, self.trainer.world_size
            if self.num_workers is None:  # On the CPU a worker would only take a core from the model.
                loader.workers = int(self.trainer.strategy.root_device.type != "cpu")
        return loader

    def _may_sort(self, name: str) -> bool:
        """Not where the order shows: in a loader that the user holds, in returned predictions, or in a part."""
        trainer = self.trainer
        if trainer is None or trainer.state.status != "running" or self._has_static_shapes(False):
            return False
        if trainer.state.fn == "predict" and trainer.predict_loop.return_predictions:
            return False
        limit = getattr(trainer, f"limit_{name}_batches")
        return isinstance(limit, float) and limit == 1 and not (name == "val" and self.needs.ordered_validation)

    def for_evaluation(self, name: str, examples: Examples, batch_size: int | None, generates: bool) -> StepLoader:
        """A split in order. Generation takes as long for a batch as for its longest example, so it sorts if it may."""
        batch_size = batch_size or math.ceil(self.global_batch_size / self._accumulation)
        if generates and self._may_sort(name):
            return self._loader(
                examples, LongestFirst(len(examples), batch_size, lambda at: examples.lengths(at)[:, 0])
            )
        return self._loader(examples, Plan(len(examples), batch_size))

    def for_training(self, examples: Examples, seed: int, class_weights: Sequence[float] | None = None) -> StepLoader:
        """The batches of the epoch that the trainer is in, from the step that it has reached."""
        loader = self._loader(examples, Plan(len(examples), self.global_batch_size, seed))
        loader.class_weights = class_weights
        if (trainer := self.trainer) is None:
            return loader
        loader.steps_per_epoch, loader.accumulation = self.steps_per_epoch(examples), self._accumulation
        loader.merged, loader.overfits = self._merged, bool(trainer.overfit_batches)  # type: ignore[attr-defined]

        def steps_done() -> int:
            if self._accumulation != loader.accumulation:
                raise DataError("accumulate_grad_batches has changed within a run. Use GradientAccumulationScheduler.")
            return trainer.global_step

        loader.steps_done = steps_done
        if trainer.limit_train_batches != 1.0 or isinstance(trainer.limit_train_batches, int):
            # Lightning would cut the shortened epoch again, and in the middle of a step.
            trainer.limit_train_batches = len(loader)
        return loader
