"""From splits to the loaders that Lightning asks for."""

import math
import os
from dataclasses import replace
from typing import Any, ClassVar

from lightning import LightningDataModule
from lightning.pytorch.accelerators import XLAAccelerator

from datamodules.batching.plan import LongestFirst, Plan
from datamodules.errors import DataError
from datamodules.findings import Split
from datamodules.loader import Examples, StepLoader


class PlannedDataModule(LightningDataModule):
    """Serves `splits` in planned, shared and packed batches. The arguments are those of `TextDataModule`.

    Attributes:
        splits: The splits that have been loaded, by name.
        column_names: The name of each role's column in the training data.
    """

    generates: ClassVar[bool] = False
    """Whether evaluation generates text, and so takes as long for a batch as for its longest example."""

    def __init__(
        self,
        global_batch_size: int,
        eval_batch_size: int | None,
        packing: bool,
        static_shapes: bool | None,
        num_workers: int | None,
        tokenizer: Any,
        seed: int | None,
    ) -> None:
        super().__init__()
        self.global_batch_size = global_batch_size
        self.eval_batch_size = eval_batch_size
        self.packing = packing
        self.static_shapes = static_shapes
        self.num_workers = num_workers
        self.tokenizer = tokenizer
        self.seed = int(os.environ.get("PL_GLOBAL_SEED", 0)) if seed is None else seed
        self._hidden_size = 512
        self.splits: dict[str, Split] = {}
        self.column_names: dict[str, str] = {}

    @property
    def _accumulation(self) -> int:
        return self.trainer.accumulate_grad_batches if self.trainer else 1

    @property
    def steps_per_epoch(self) -> int:
        """Optimiser steps in an epoch, which `limit_train_batches` may shorten."""
        steps = Plan(len(self.splits["train"].examples), self.global_batch_size).steps_per_epoch
        limit = self.trainer.limit_train_batches if self.trainer else 1.0
        allowed = math.ceil(limit / self._accumulation) if isinstance(limit, int) else int(steps * limit)
        return max(1, min(steps, allowed))

    def _has_static_shapes(self, trains: bool) -> bool:
        """As asked; else on a device that compiles each shape, and for the training of a compiled module."""
        if self.static_shapes is not None or self.trainer is None:
            return bool(self.static_shapes)
        accelerator = self.trainer.accelerator
        compiles_shapes = getattr(accelerator, "compiles_shapes", isinstance(accelerator, XLAAccelerator))
        return compiles_shapes or (trains and getattr(self.trainer.lightning_module, "compiles_blocks", False))

    def _loader(self, examples: Examples, plan: Plan) -> StepLoader:
        pad_id = self.tokenizer.pad_token_id
        loader = StepLoader(
            examples,
            plan,
            plan.steps_per_epoch,
            pad_id or 0,
            self.packing,
            self._has_static_shapes(trains=plan.seed is not None),
            workers=self.num_workers or 0,
            hidden_size=self._hidden_size,
        )
        if self.trainer is None:
            return loader
        if self.num_workers is None:  # On the CPU a worker would only take a core from the model.
            loader.workers = int(self.trainer.strategy.root_device.type != "cpu")
        return replace(loader, rank=self.trainer.global_rank, world_size=self.trainer.world_size)

    def _may_sort(self, name: str) -> bool:
        """Not where the order shows: in a loader that the user holds, in returned predictions, or in a part."""
        trainer = self.trainer
        if not self.generates or trainer is None or trainer.state.status != "running" or self._has_static_shapes(False):
            return False
        if trainer.state.fn == "predict" and trainer.predict_loop.return_predictions:
            return False
        if name == "val" and not getattr(trainer.lightning_module, "samples_every_batch", True):
            return False
        limit = getattr(trainer, f"limit_{name}_batches")
        return isinstance(limit, float) and limit == 1

    def _eval_loader(self, name: str) -> StepLoader | list[StepLoader]:
        if name not in self.splits:
            return []
        examples = self.splits[name].examples
        batch_size = self.eval_batch_size or math.ceil(self.global_batch_size / self._accumulation)
        if self._may_sort(name):
            return self._loader(
                examples, LongestFirst(len(examples), batch_size, lambda at: examples.lengths(at)[:, 0])
            )
        return self._loader(examples, Plan(len(examples), batch_size))

    def train_dataloader(self) -> StepLoader:
        """The batches of the epoch that the trainer is in, from the step that it has reached."""
        examples = self.splits["train"].examples
        loader = self._loader(examples, Plan(len(examples), self.global_batch_size, self.seed))
        if (trainer := self.trainer) is None:
            return loader
        loader = replace(
            loader,
            steps_per_epoch=self.steps_per_epoch,
            accumulation=self._accumulation,
            steps_done=lambda: trainer.global_step,
        )
        if trainer.limit_train_batches != 1.0 or isinstance(trainer.limit_train_batches, int):
            # Lightning would cut the shortened epoch again, and in the middle of a step.
            trainer.limit_train_batches = len(loader)
        return loader

    def val_dataloader(self) -> StepLoader | list[StepLoader]:
        """The validation batches."""
        return self._eval_loader("val")

    def test_dataloader(self) -> StepLoader | list[StepLoader]:
        """The test batches."""
        return self._eval_loader("test")

    def predict_dataloader(self) -> StepLoader | list[StepLoader]:
        """The batches to predict for."""
        return self._eval_loader("predict")

    def state_dict(self) -> dict[str, Any]:
        """What the plan is a function of. The position in it is the trainer's step."""
        if "train" not in self.splits:
            return {}
        plan = {
            "the content of --data.train": self.splits["train"].summary.fingerprint,
            "--seed_everything": self.seed,
            "--data.global_batch_size": self.global_batch_size,
            "the length of an epoch": self.steps_per_epoch,
        }
        val = self.splits["val"].summary.fingerprint if "val" in self.splits else None
        return {"plan": plan, "val": val, "column_names": self.column_names}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Refuse to continue a run on another plan."""
        self.column_names = self.column_names or state_dict["column_names"]
        if self.trainer is not None and self.trainer.state.fn == "fit":
            self.require_same_plan(state_dict)

    def require_same_plan(self, state_dict: dict[str, Any]) -> None:
        """Raise unless the steps hold the same examples as when `state_dict` was taken."""
        for name, value in self.state_dict()["plan"].items():
            if state_dict["plan"][name] != value:
                raise DataError(f"{name} has changed since the checkpoint. Put it back, or start a new run.")
