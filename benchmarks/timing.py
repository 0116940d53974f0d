"""The callback that times lit-text's side of the benchmark."""

from typing import Any

from lightning import Callback, LightningModule, Trainer

from benchmarks.contestants import Stopwatch, Workload


class Laps(Callback):
    """Reports each turn. Generation's first lap is its first batch, as the Trainer's is."""

    warm = False

    def __init__(self, fields: dict[str, Any]) -> None:
        self._watch = Stopwatch(Workload(**fields))
        self._steps_done = 0
        self._outputs: dict[int, str] = {}

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Neither side saves: a sample's epoch is seconds long, and each would write a checkpoint."""
        for saver in trainer.checkpoint_callbacks:
            trainer.callbacks.remove(saver)  # type: ignore[attr-defined]

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        """Count a step."""
        if trainer.global_step > self._steps_done:  # A step of long documents has several batches.
            self._steps_done = trainer.global_step
            self._watch.after_step(trainer.global_step)

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Each pass is a `test` of its own, timed from here. The first warms up on one batch."""
        if Laps.warm:
            self._watch.start()
            return
        Laps.warm = True
        with trainer.precision_plugin.test_step_context():
            pl_module.generate(next(iter(trainer.test_dataloaders)).to(pl_module.device))  # type: ignore[operator, arg-type]
        self._watch.lap()

    def on_test_batch_end(self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any) -> None:
        """Keep the outputs, to be compared."""
        self._outputs |= {record["index"]: record["prediction"] for record in outputs["predictions"]}

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Report the pass."""
        self._watch.lap(outputs=[self._outputs[index] for index in sorted(self._outputs)])
