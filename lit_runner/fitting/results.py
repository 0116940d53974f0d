"""What a `fit` leaves: its record, its model folder, its test and its report."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning import Trainer

from callbacks import atomic
from callbacks.best_checkpoint import Score
from lit_models import TextModule
from lit_models.loading.checkpoints import read_checkpoint
from lit_runner import console
from lit_runner.cli import TextCLI
from lit_runner.deploy.export import CARD, export, is_whole
from lit_runner.deploy.model_card import model_card
from lit_runner.fitting import watching
from lit_runner.hardware.ranks import Ranks
from lit_runner.loggers.wandb import SafeWandbLogger
from lit_runner.runs.folder import BEST, MODEL, REPORT, TEST_PREDICTIONS, RunFolder, RunRecord


@dataclass
class Results:
    """Those of one run."""

    cli: TextCLI
    trainer: Trainer
    folder: RunFolder
    record: RunRecord

    def _made_from(self, step: int) -> dict[str, Any]:
        """What the model folder and the test depend on."""
        test = self.cli.datamodule.splits.get("test")
        generation = {name: self.cli.model.hparams.get(name) for name in ("num_beams", "max_new_tokens")}
        generation |= {"generation": given} if (given := self.cli.model.hparams.get("generation")) else {}
        return {"step": step, "test": test and test.summary.fingerprint} | generation

    def are_current(self, step: int) -> bool:
        """Whether a run that ended at `step` has left all that it should."""
        return self.record.finished == self._made_from(step) and is_whole(self.folder / MODEL)

    def note_save(self, step: int) -> None:
        """Bring the record up to a checkpoint, and publish both."""
        self.record.step = step
        self._write_record()
        self.folder.publish(step)

    def _write_record(self) -> None:
        if (best := self.cli.checkpoint.best) and not math.isnan(best.value):
            self.record.best = {"step": best.step, "metric": best.metric, "value": best.value}
        self.folder.write_record(self.record)

    def finish(self, ranks: Ranks) -> None:
        """Export the best checkpoint, test it, and write the report."""
        self.trainer.optimizers = []  # Their memory is needed for a second copy of the model.
        ranks.first(self._export)
        self.say(self.cli.checkpoint.best)
        if "test" in self.cli.datamodule.splits:
            path = ranks.share_file(ranks.first(lambda: (self.folder / BEST).absolute()))
            (scores,) = self.trainer.test(
                self.cli.model, datamodule=self.cli.datamodule, ckpt_path=path, weights_only=True, verbose=False
            )
            console.say(f"Test: {console.scores(scores)}. Predictions: {self.folder.shown(TEST_PREDICTIONS)}")
            self.record.test_scores = {name: value for name, value in scores.items() if name != "step"}
            ranks.first(lambda: atomic.write_text(self.folder / MODEL / CARD, self._card(self.record.test_scores)))
        self.record.finished = self._made_from(self.trainer.global_step)
        ranks.first(self._show)

    def _export(self) -> None:
        if not (self.folder / BEST).exists():  # It was lost, and no step was left to find another.
            atomic.copy_file(Path(self.cli.checkpoint.last_model_path), self.folder / BEST)
        # A module of its own: the trained one may be sharded, or in a lower precision.
        best = TextModule.load_from_checkpoint(self.folder / BEST, **self.cli.model.hparams)
        export(best, self._card(), self.folder / MODEL)

    def _card(self, test_scores: dict[str, float] | None = None) -> str:
        return model_card(self.cli.model, read_checkpoint(self.folder / BEST), test_scores)

    def _show(self) -> None:
        self._write_record()
        for logger in self.trainer.loggers:
            if isinstance(logger, SafeWandbLogger) and self.cli.wandb.log_model:
                logger.log_model_folder(self.folder / MODEL)
        if watching.write_report(self.folder):
            console.say(f"Report: {self.folder.shown(REPORT)}")
        self.folder.publish(self.trainer.global_step)  # The model does not wait for W&B's uploads.

    def say(self, best: Score | None) -> None:
        if best is not None:
            console.say(f"Best {best.metric}: {best.value:.4f}, at step {best.step:,}.")
        console.say(f"Model: {self.folder.shown(MODEL)}")
