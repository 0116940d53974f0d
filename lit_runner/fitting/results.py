"""What a `fit` leaves: its record, its model folder, its test and its report."""

import math
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from lightning import Trainer

from callbacks import atomic
from callbacks.best_checkpoint import Score
from lit_models import TextModule
from lit_models.loading.checkpoints import KEY, read_checkpoint
from lit_models.metrics.scored import FLATTERS, Verdict
from lit_runner import console
from lit_runner.cli import TextCLI
from lit_runner.deploy.export import CARD, export, fill_plain, is_whole
from lit_runner.deploy.model_card import model_card
from lit_runner.fitting import watching
from lit_runner.hardware.ranks import Ranks
from lit_runner.loggers.wandb import SafeWandbLogger
from lit_runner.runs.folder import BEST, MODEL, REPORT, SAMPLES, TEST_PREDICTIONS, RunFolder, RunRecord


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
        needed = {step, (self.record.best or {}).get("step")}
        for path in (self.folder / SAMPLES).glob("step-*.parquet"):  # Only the best validation's is read.
            if (own := path.stem.removeprefix("step-")).isdecimal() and int(own) not in needed:
                self.folder.remove(f"{SAMPLES}/{path.name}")
        self.folder.publish(step)

    def _verdict_of(self, step: int) -> dict[str, Any] | None:
        """That of the best validation. Reading its checkpoint is the last resort."""
        latest, recorded = self.cli.model.verdict, self.record.best or {}
        if latest is not None and latest.step == step and self.trainer.state.fn == "fit":
            return asdict(latest)
        if recorded.get("step") == step and "interval" in recorded:
            return self.record.verdicts.get("val")
        return read_checkpoint(self.folder / BEST)[KEY].get("verdict") if (self.folder / BEST).exists() else None

    def _write_record(self) -> None:
        if (best := self.cli.checkpoint.best) and not math.isnan(best.value):
            verdict, verdicts = self._verdict_of(best.step), self.record.verdicts
            self.record.verdicts = {name: each for name, each in (verdicts | {"val": verdict}).items() if each}
            interval = verdict and verdict["intervals"].get(best.metric)
            self.record.best = {"step": best.step, "metric": best.metric, "value": best.value, "interval": interval}
        self.folder.write_record(self.record)

    def finish(self, ranks: Ranks) -> None:
        """Export the best checkpoint, test it, and write the report."""
        self.trainer.optimizers = []  # Their memory is needed for a second copy of the model.
        ranks.first(self._write_record)
        ranks.first(self._export)
        if "test" in self.cli.datamodule.splits:
            path = ranks.share_file(ranks.first(lambda: (self.folder / BEST).absolute()))
            (scores,) = self.trainer.test(
                self.cli.model, datamodule=self.cli.datamodule, ckpt_path=path, weights_only=True, verbose=False
            )
            self.record.verdicts |= {"test": asdict(verdict)} if (verdict := self.cli.model.verdict) else {}
            self.record.test_scores = {name: value for name, value in scores.items() if name != "step"}
            ranks.first(lambda: atomic.write_text(self.folder / MODEL / CARD, self._card()))
        self.say(self.cli.checkpoint.best)
        self.record.finished = self._made_from(self.trainer.global_step)
        ranks.first(self._show)

    def _export(self) -> None:
        if not (self.folder / BEST).exists():  # It was lost, and no step was left to find another.
            atomic.copy_file(Path(self.cli.checkpoint.last_model_path), self.folder / BEST)
        # A module of its own: the trained one may be sharded, or in a lower precision.
        best = TextModule.load_from_checkpoint(self.folder / BEST, **self.cli.model.hparams)
        export(partial(fill_plain, best, self._card()), self.folder / MODEL)

    def _card(self) -> str:
        return model_card(self.cli.model, read_checkpoint(self.folder / BEST), self.record)

    def _show(self) -> None:
        self._write_record()
        for logger in self.trainer.loggers:
            if isinstance(logger, SafeWandbLogger) and self.cli.wandb.log_model:
                logger.log_model_folder(self.folder / MODEL)
        if watching.write_report(self.folder):
            console.say(f"Report: {self.folder.shown(REPORT)}")
        self.folder.publish(self.trainer.global_step)  # The model does not wait for W&B's uploads.

    def say(self, best: Score | None) -> None:
        """The test comes first: it is the fair score."""
        verdicts = {name: Verdict(**each) for name, each in self.record.verdicts.items()}
        metric = best.metric if best and best.metric.startswith("eval_") else self.cli.model.monitor
        if scores := self.record.test_scores:
            console.say(f"Test: {console.scores(scores)}. Predictions: {self.folder.shown(TEST_PREDICTIONS)}")
            console.support(verdicts.get("test"), metric.replace("eval_", "test_", 1))
        if best is not None:
            console.say(f"Best {best.metric}: {best.value:.4f}, at step {best.step:,}.")
            console.support(verdicts.get("val"), best.metric)
            if "val" in verdicts:
                console.say(f"  {FLATTERS}" + " For a fair score, give --data.test." * (not scores))
        console.say(f"Model: {self.folder.shown(MODEL)}")
