"""What the specialization metric costs at its defaults: time beside training, and memory. Linux only.

python -m benchmarks.specialization_cost
"""

import os
import statistics
import threading
import time
from typing import Any

import lightning
import torch
from transformers import T5Config, T5ForConditionalGeneration

from benchmarks.first_step import private_megabytes
from datamodules import SpanCorruptionDataModule
from lit_models import T5MLM, specialization_metric

_LOG_EVERY_N_STEPS = 50  # As in configs/mlm.yaml.


class _StepTimes(lightning.Callback):
    def __init__(self) -> None:
        self.seconds: dict[bool, list[float]] = {True: [], False: []}
        self._began = 0.0

    def on_train_batch_start(self, *_: Any) -> None:
        self._began = time.perf_counter()

    def on_train_batch_end(self, trainer: lightning.Trainer, module: Any, *_: Any) -> None:
        self.seconds[module.steps.logs].append(time.perf_counter() - self._began)


def time_share() -> None:
    """Steps of t5-small on 4 x 512 tokens, with and without the metric in turn."""
    times = _StepTimes()
    data = SpanCorruptionDataModule(train=["sample:mlm"] * 16, val_fraction=0, global_batch_size=4)
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_steps=10,
        log_every_n_steps=2,
        callbacks=[times],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(T5MLM(), data)
    plain, measuring = (statistics.median(times.seconds[logs]) for logs in (False, True))
    share = (measuring - plain) / (_LOG_EVERY_N_STEPS * plain)
    print(
        f"a step takes {plain:.2f} s, and {measuring:.2f} s with the metric: "
        f"{share:.1%} more, logging every {_LOG_EVERY_N_STEPS} steps"
    )


def extra_memory() -> None:
    """The peak over the model's own memory, for a base-size T5 on 4 x 512 tokens."""
    model = T5ForConditionalGeneration(T5Config(d_model=768, d_ff=3072, num_layers=12, num_heads=12))
    samples = [private_megabytes(os.getpid())]
    worker = threading.Thread(target=specialization_metric, args=(model, torch.randint(3, 32000, (4, 512))))
    worker.start()
    while worker.is_alive():
        samples.append(private_megabytes(os.getpid()))
        time.sleep(0.002)
    print(f"on a base-size model it needs {max(samples) - samples[0]:.0f} MB more")


if __name__ == "__main__":
    extra_memory()
    time_share()
