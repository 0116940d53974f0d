"""What a `fit` leaves: its record, its model folder, its test and its report."""

import math
import re
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from lightning import Trainer

from callbacks import atomic
from callbacks.best_score import Score
from lit_models import TextModule
from lit_models.loading.checkpoints import DamagedCheckpointError, read_checkpoint, weights_id
from lit_models.metrics.verdict import FLATTERS, Verdict
from lit_runner import console, session
from lit_runner.cli import TextCLI
from lit_runner.deploy.export import CARD, export, fill_plain, is_whole, replace_card, weight_hashes
from lit_runner.deploy.model_card import model_card
from lit_runner.fitting import watching
from lit_runner.hardware.ranks import Ranks
from lit_runner.loggers.wandb import SafeWandbLogger
from lit_runner.runs.evaluations import EvaluationRecord, Evaluations
from lit_runner.runs.folder import BEST, MODEL, REPORT, SAMPLES, TEST_PREDICTIONS, RunFolder, RunRecord
from lit_runner.runs.settings import answering_options


@dataclass
class Results:
    """The results of one run."""

    cli: TextCLI
    trainer: Trainer
    folder: RunFolder
    record: RunRecord
    _weights_at_start: str | None = None

    @property
    def _wandb(self) -> SafeWandbLogger | None:
        return next((logger for logger in self.trainer.loggers if isinstance(logger, SafeWandbLogger)), None)

    def _made_from(self, step: int) -> dict[str, Any]:
        """Return what the model folder and the test depend on."""
        test = self.cli.datamodule.splits.get("test")
        hparams = self.cli.model.hparams
        made_from = {"step": step, "test": test and test.summary.fingerprint}
        made_from["keep_columns"] = (test and self.cli.settings.flat.get("data.keep_columns")) or None
        return made_from | {name: hparams.get(name) for name in answering_options(type(self.cli.model))}

    def _has_best_weights(self) -> bool:
        """Return whether `model/` still holds the weights that the run has put there."""
        model = self.folder / MODEL
        if not is_whole(model):
            return False
        if self.record.model_hashes:
            return weight_hashes(model) == self.record.model_hashes
        # An older release has noted the step only in the card.
        card = (model / CARD).read_text(errors="replace") if (model / CARD).is_file() else ""
        step = re.search(r"^steps: (\d+)$", card, re.MULTILINE)
        return step is None or self.record.best is None or int(step[1]) == self.record.best["step"]

    def are_current(self, step: int) -> bool:
        """Return whether a run that ended at `step` has left all that it should."""
        finished = self.record.finished
        if finished is None or any(finished.get(name) != value for name, value in self._made_from(step).items()):
            return False
        return self._has_best_weights()

    def _best_weights(self) -> str | None:
        return weights_id(self.folder / BEST) if (self.folder / BEST).exists() else None

    def note_start(self) -> None:
        """Remember the best weights from before this `fit`. The predictions in the folder were made with them."""
        try:
            self._weights_at_start = self._best_weights()
        except DamagedCheckpointError:
            self._weights_at_start = None

    def note_save(self, step: int) -> None:
        """Bring the record up to a checkpoint, and publish both."""
        self.record.step = step
        self._write_record()
        best_step = (self.record.best or {}).get("step")
        if best_step == step and self._wandb is not None:
            self._wandb.summarise_latest(step)
        for path in (self.folder / SAMPLES).glob("step-*.parquet"):  # Only the best validation's is read.
            own = path.stem.removeprefix("step-")
            if own.isdecimal() and int(own) not in (step, best_step):
                self.folder.remove(f"{SAMPLES}/{path.name}")
        self.folder.publish(step)

    def _verdict_of(self, step: int) -> dict[str, Any] | None:
        """Return the verdict of the best validation. Reading its checkpoint is the last resort."""
        latest = self.cli.model.verdict
        recorded = self.record.best or {}
        if latest is not None and latest.step == step and self.trainer.state.fn == "fit":
            return asdict(latest)
        if recorded.get("step") == step and "interval" in recorded:
            return self.record.verdicts.get("val")
        if not (self.folder / BEST).exists():
            return None
        verdict = read_checkpoint(self.folder / BEST).module.verdict
        return asdict(verdict) if verdict else None

    def _write_record(self) -> None:
        best = self.cli.checkpoint.best
        verdict = None
        if best is None or math.isnan(best.value):
            self.record.best = None
        else:
            verdict = self._verdict_of(best.step)
            interval = verdict and verdict["intervals"].get(best.metric)
            self.record.best = {"step": best.step, "metric": best.metric, "value": best.value, "interval": interval}
        self.record.verdicts.pop("val", None)
        if verdict:
            self.record.verdicts["val"] = verdict
        self.record.best_weights = self._best_weights()
        self.folder.write_record(self.record)

    def finish(self, ranks: Ranks) -> None:
        """Export the best checkpoint, test it, and write the report."""
        self.trainer.optimizers = []  # Their memory is needed for a second copy of the model.
        ranks.first(self._export)
        if "test" in self.cli.datamodule.splits:
            self._test(ranks)
        ranks.first(lambda: self.say(self.cli.checkpoint.best))
        self.record.finished = self._made_from(self.trainer.global_step)
        ranks.first(self._show)

    def _export(self) -> None:
        if not (self.folder / BEST).exists():  # It was lost, and no step was left to find another.
            atomic.copy_file(Path(self.cli.checkpoint.last_model_path), self.folder / BEST)
        self._write_record()
        # A module of its own: the trained one may be sharded, or in a lower precision.
        best = TextModule.load_from_checkpoint(self.folder / BEST, **self.cli.model.hparams)
        export(partial(fill_plain, best, self._card()), self.folder / MODEL)
        self.record.model_hashes = weight_hashes(self.folder / MODEL)
        weights = weights_id(self.folder / BEST)
        Evaluations(self.folder).retire_predictions(weights, have_weights_changed=weights != self._weights_at_start)

    def _test(self, ranks: Ranks) -> None:
        evaluation = ranks.first(self._begin_test)
        path = ranks.share_file(ranks.first(lambda: (self.folder / BEST).absolute()))
        (scores,) = self.trainer.test(
            self.cli.model, datamodule=self.cli.datamodule, ckpt_path=path, weights_only=True, verbose=False
        )
        evaluation.scores = {name: value for name, value in scores.items() if name != "step"}
        if self.cli.model.verdict is not None:
            evaluation.verdict = self.record.verdicts["test"] = asdict(self.cli.model.verdict)
        self.record.test_scores = evaluation.scores
        self.record.test_evaluation = evaluation.name
        ranks.first(lambda: Evaluations(self.folder).add(evaluation, self.folder / TEST_PREDICTIONS))
        ranks.first(lambda: replace_card(self.folder / MODEL, self._card()))

    def _begin_test(self) -> EvaluationRecord:
        evaluation = session.describe_evaluation(self.cli, "test", self.folder / BEST)
        Evaluations(self.folder).keep_test_predictions(evaluation)
        return evaluation

    def _card(self) -> str:
        return model_card(self.cli.model, read_checkpoint(self.folder / BEST), self.record)

    def _show(self) -> None:
        self._write_record()
        if self._wandb is not None:
            watching.summarise_best(self._wandb, self.folder, self.record, with_texts=self.cli.wandb.samples)
            if self.cli.wandb.log_model:
                self._wandb.log_model_folder(self.folder / MODEL)
        if watching.write_report(self.folder):
            console.say(f"Report: {self.folder.shown(REPORT)}")
        self.folder.publish(self.trainer.global_step)  # The model does not wait for W&B's uploads.

    def say(self, best: Score | None) -> None:
        """Print the scores. The test comes first, since it is the fair one."""
        verdicts = {name: Verdict(**stored) for name, stored in self.record.verdicts.items()}
        metric = best.metric if best and best.metric.startswith("eval_") else self.cli.model.monitor
        if self.record.test_scores:
            file = Evaluations(self.folder).find_test_predictions(self.record.test_evaluation)
            predictions = f" Predictions: {self.folder.shown(file)}" if file else ""
            console.say(f"Test: {console.scores(self.record.test_scores)}.{predictions}")
            console.support(verdicts.get("test"), metric.replace("eval_", "test_", 1))
        if best is not None:
            console.say(f"Best {best.metric}: {best.value:.4f}, at step {best.step:,}.")
            console.support(verdicts.get("val"), best.metric)
            if "val" in verdicts:
                advice = "" if self.record.test_scores else " For a fair score, give --data.test."
                console.say(f"  {FLATTERS}{advice}")
        console.say(f"Model: {self.folder.shown(MODEL)}")
