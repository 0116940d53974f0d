"""`--fit_memory`: the least accumulation at which the heaviest steps fit. It leaves the gradient as it is."""

import gc
import logging
import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace

import torch
from lightning import Trainer
from lightning.pytorch.strategies import ModelParallelStrategy

from datamodules import TextDataModule
from datamodules.batch import Batch
from lit_models import TextModule
from lit_models.training import position
from lit_models.training.ranks import from_all_ranks
from lit_runner.errors import UsageError, is_out_of_memory
from lit_runner.hardware.host_memory import failing_when_full

log = logging.getLogger(__name__)

_MOST_SCANNED = 2**23
"""Examples of the plan whose lengths are looked at."""
_GPU_HEADROOM = 0.08
"""For fragmentation, NCCL's buffers, and batches a little heavier than those tried."""


def require_measurable(trainer: Trainer) -> None:
    """Refuse where a step that does not fit cannot be taken back."""
    if isinstance(trainer.strategy, ModelParallelStrategy):
        cause = "with fsdp2, whose ranks hang when one of them runs out of memory"
    elif (kind := trainer.strategy.root_device.type) in ("xla", "neuron") or "XLA" in type(trainer.strategy).__name__:
        cause = f"on {kind} devices, which would compile every trial"
    else:
        return
    raise UsageError(f"--fit_memory does not work {cause}. Set --trainer.accumulate_grad_batches yourself.")


def least(fits: Callable[[int], bool], low: int, high: int) -> int | None:
    """The least number from `low` to `high` that `fits`, by doubling and then halving."""
    failed, trial = low - 1, low
    while not fits(trial):
        if trial >= high:
            return None
        failed, trial = trial, min(2 * trial, high)
    return bisect_left(range(trial), True, lo=failed + 1, key=fits)


def _heaviest(batches: list[Batch]) -> list[Batch]:
    """Those with the most slots, the most attention and the most labels."""
    measures: list[Callable[[Batch], int]] = [
        lambda batch: batch.slots,
        lambda batch: batch.slots * batch.inputs.ids.shape[1],
        lambda batch: 0 if batch.labels is None else batch.labels.numel(),
    ]
    return list({id(batch): batch for batch in (max(batches, key=measure) for measure in measures)}.values())


class _Trials:
    """Forward and backward passes that change no weight, beside as much memory as the run will hold."""

    def __init__(self, trainer: Trainer, module: TextModule, data: TextDataModule) -> None:
        self._trainer, self._module, self._device = trainer, module, trainer.strategy.root_device
        self._loader = data.train_dataloader()
        total, most = position.total_steps(trainer), max(1, _MOST_SCANNED // data.global_batch_size)
        self._steps = sorted(self._loader.heaviest_steps(int(min(total, most))))
        if total > most and len(self._steps) > 1:
            log.warning("--fit_memory looks at the first %s steps. A later one may be heavier.", f"{most:,}")

    def _ballast(self, accumulation: int) -> list[torch.Tensor]:
        """Stands for AdamW's two moments and DDP's buckets. Earlier batches of a step leave gradients too."""
        trained = [each for each in self._module.parameters() if each.requires_grad]
        copies = 2 * (self._module.optimization.optimizer == "adamw") + (self._trainer.world_size > 1)
        held = [torch.empty_like(each) for each in trained * copies]
        for each in trained if accumulation > 1 else ():
            each.grad = torch.zeros_like(each)
        if self._device.type == "cuda":
            spare = int(_GPU_HEADROOM * torch.cuda.mem_get_info(self._device)[1])
            held.append(torch.empty(spare, dtype=torch.uint8, device=self._device))
        return held

    def _run(self, batch: Batch, accumulation: int) -> None:
        ballast = self._ballast(accumulation)
        with self._trainer.precision_plugin.train_step_context():
            loss = self._module.training_loss(batch.to(self._device))
        loss.backward()
        del ballast

    def fits(self, accumulation: int) -> bool:
        loader, fitted = replace(self._loader, accumulation=accumulation), True
        try:
            for batch in _heaviest([batch for step in self._steps for batch in loader.batches(*step)]):
                self._module.zero_grad()
                with failing_when_full(self._trainer.num_devices, on=self._device.type == "cpu"):
                    self._run(batch, accumulation)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            fitted = False
        self._module.zero_grad()
        gc.collect()  # The error's frames held the activations.
        torch.cuda.empty_cache()
        return all(from_all_ranks(fitted, self._trainer))


def fit_memory(trainer: Trainer, module: TextModule, data: TextDataModule) -> None:
    """Raise the trainer's accumulation as far as is needed. All ranks must call this, and all get the same."""
    trainer.strategy.connect(module)
    module.trainer = trainer
    module.configure_model()
    trainer.precision_plugin.convert_module(module).to(trainer.strategy.root_device)
    given, epoch_steps = trainer.accumulate_grad_batches, data.steps_per_epoch
    one_each = math.ceil(min(data.global_batch_size, len(data.splits["train"].examples)) / trainer.world_size)
    found = least(_Trials(trainer, module, data).fits, given, max(given, one_each))
    if found is None:
        raise UsageError(
            "--fit_memory: even one example at a time does not fit. Try --model.gradient_checkpointing true, "
            "a lower --data.max_input_length, --model.lora_rank 8 or --model.optimizer adafactor."
        )
    log.info("--fit_memory: the heaviest step fits with --trainer.accumulate_grad_batches %d.", found)
    trainer.accumulate_grad_batches = found
    # Lightning counts these in batches.
    if isinstance(trainer.limit_train_batches, int):
        trainer.limit_train_batches = epoch_steps * found
    if isinstance(trainer.val_check_interval, int):
        trainer.val_check_interval = trainer.val_check_interval // given * found
