"""`--fit_memory` finds the least accumulation at which the heaviest steps fit. The gradient does not change."""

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
from datamodules.batching.accumulation import set_accumulation
from lit_models import TextModule
from lit_models.encoder import EncoderModule
from lit_models.metrics.gathering import from_all_ranks
from lit_models.speed.compiling import replays_graphs
from lit_models.training import position
from lit_runner.errors import UsageError, is_out_of_memory
from lit_runner.hardware.host_memory import failing_when_full

log = logging.getLogger(__name__)

_MAX_SCANNED_EXAMPLES = 2**23
"""The search for the heaviest steps looks at the lengths of at most this many examples of the plan."""
_GPU_HEADROOM = 0.08
"""The share of a GPU that is left for fragmentation, NCCL's buffers, and batches a little heavier than those tried."""


def require_measurable(trainer: Trainer) -> None:
    """Raise if this strategy or device cannot recover from a trial step that runs out of memory."""
    strategy = trainer.strategy
    advice = "Set --trainer.accumulate_grad_batches yourself."
    if isinstance(strategy, ModelParallelStrategy):
        raise UsageError(
            f"--fit_memory does not work with fsdp2, whose ranks hang when one of them runs out of memory. {advice}"
        )
    device_type = strategy.root_device.type
    if device_type in ("xla", "neuron") or "XLA" in type(strategy).__name__:
        raise UsageError(
            f"--fit_memory does not work on {device_type} devices, which would compile every trial. {advice}"
        )


def least_that_fits(fits: Callable[[int], bool], low: int, high: int) -> int | None:
    """Return the least number from `low` to `high` that fits, or None. The search doubles, and then bisects."""
    last_failure = low - 1
    trial = low
    while not fits(trial):
        if trial >= high:
            return None
        last_failure = trial
        trial = min(2 * trial, high)
    return bisect_left(range(trial), True, lo=last_failure + 1, key=fits)


def _heaviest(batches: list[Batch]) -> list[Batch]:
    """Return the batches with the most slots, the most attention weights and the most labels, each only once."""
    most_slots = max(batches, key=lambda batch: batch.slots)
    most_attention = max(batches, key=lambda batch: batch.slots * batch.inputs.ids.shape[1])
    most_labels = max(batches, key=lambda batch: 0 if batch.labels is None else batch.labels.numel())
    distinct = {id(batch): batch for batch in (most_slots, most_attention, most_labels)}
    return list(distinct.values())


class _Trials:
    """Runs forward and backward passes that change no weight, while holding as much other memory as the run will."""

    def __init__(self, trainer: Trainer, module: TextModule, data: TextDataModule) -> None:
        self._trainer = trainer
        self._module = module
        self._device = trainer.strategy.root_device
        self._loader = data.train_dataloader()
        total_steps = position.total_steps(trainer)
        max_steps = max(1, _MAX_SCANNED_EXAMPLES // data.global_batch_size)
        self._steps = sorted(self._loader.heaviest_steps(int(min(total_steps, max_steps))))
        if total_steps > max_steps and len(self._steps) > 1:
            log.warning("--fit_memory looks at the first %s steps. A later one may be heavier.", f"{max_steps:,}")

    def _reserve_memory(self, accumulation: int, has_pool: bool) -> list[torch.Tensor]:
        """Allocate what a real step holds besides its batch. The memory is freed when the result is deleted."""
        trained = [parameter for parameter in self._module.parameters() if parameter.requires_grad]
        copies = 0
        if self._module.optimization.optimizer == "adamw":
            copies += 2  # AdamW's two moments.
        elif self._module.optimization.optimizer == "adamw_scaled":
            copies += 3  # The moments, and the updates.
        if self._trainer.world_size > 1:
            copies += 1  # DDP's buckets.
        if has_pool:
            copies += 1  # The gradients in the pool of the CUDA graphs.
        reserved = [torch.empty_like(parameter) for _ in range(copies) for parameter in trained]
        if accumulation > 1:  # The earlier batches of a step leave their gradients.
            for parameter in trained:
                parameter.grad = torch.zeros_like(parameter)
        if self._device.type == "cuda":
            _, total_bytes = torch.cuda.mem_get_info(self._device)
            reserved.append(torch.empty(int(_GPU_HEADROOM * total_bytes), dtype=torch.uint8, device=self._device))
        return reserved

    def _run(self, batch: Batch, accumulation: int) -> None:
        batch = batch.to(self._device)
        has_pool = self._module.needs().static_training and replays_graphs(batch)
        reserved = self._reserve_memory(accumulation, has_pool)
        with self._trainer.precision_plugin.train_step_context():
            loss = self._module.training_loss(batch)
            if has_pool:  # CUDA graphs never give a step's memory back, so a validation has to fit beside it.
                with torch.no_grad():
                    self._module.training_loss(batch)
        loss.backward()
        del reserved

    def _heaviest_batches(self, accumulation: int) -> list[Batch]:
        loader = replace(self._loader, accumulation=accumulation)
        batches = []
        for epoch, step in self._steps:
            batches.extend(loader.batches(epoch, step))
        return _heaviest(batches)

    def fits(self, accumulation: int) -> bool:
        """Return whether the heaviest batches fit on all ranks, with this many batches to a step."""
        fits_here = True
        try:
            for batch in self._heaviest_batches(accumulation):
                self._module.zero_grad()
                with failing_when_full(self._trainer.num_devices, on=self._device.type == "cpu"):
                    self._run(batch, accumulation)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            fits_here = False
        self._module.zero_grad()
        gc.collect()  # The error's frames held the activations.
        torch.cuda.empty_cache()
        return all(from_all_ranks(fits_here, self._trainer))


def fit_memory(trainer: Trainer, module: TextModule, data: TextDataModule) -> None:
    """Raise the trainer's accumulation as far as is needed. All ranks must call this, and all get the same value."""
    trainer.strategy.connect(module)
    module.trainer = trainer
    module.configure_model()
    trainer.precision_plugin.convert_module(module).to(trainer.strategy.root_device)
    if isinstance(module, EncoderModule):
        module.head.move_label_weights(trainer.strategy.root_device)

    given_accumulation = trainer.accumulate_grad_batches
    steps_per_epoch = data.steps_per_epoch
    examples_per_step = min(data.global_batch_size, len(data.splits["train"].examples))
    # With this much accumulation a batch has one example, so that more would not help.
    examples_per_device = math.ceil(examples_per_step / trainer.world_size)
    trials = _Trials(trainer, module, data)
    accumulation = least_that_fits(
        trials.fits, low=given_accumulation, high=max(given_accumulation, examples_per_device)
    )
    if accumulation is None:
        raise UsageError(
            "--fit_memory: even one example at a time does not fit. Try --model.gradient_checkpointing true, "
            "a lower --data.max_input_length, --model.lora_rank 8 or --model.optimizer adafactor."
        )

    log.info("--fit_memory: the heaviest step fits with --trainer.accumulate_grad_batches %d.", accumulation)
    set_accumulation(trainer, accumulation, steps_per_epoch)
