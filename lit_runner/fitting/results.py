"""Writes the results of a `fit`: its record, its model folder, its test and its report."""

import math
import re
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from lightning import Trainer

from callbacks import atomic
from callbacks.scored_file import ScoredFile
from lit_models import TextModule
from lit_models.loading.checkpoints import DamagedCheckpointError, read_checkpoint, weights_id
from lit_models.metrics.scored import Scored
from lit_models.metrics.verdict import Verdict
from lit_models.training import position
from lit_runner import bar, console, session
from lit_runner.deploy.export import CARD, export, fill_plain, is_whole, replace_card, weight_hashes
from lit_runner.deploy.model_card import model_card
from lit_runner.fitting import next_step, watching, word_baseline
from lit_runner.fitting.diagnosis import FinishedRun, diagnose
from lit_runner.fitting.final_scores import print_scores
from lit_runner.hardware.ranks import Ranks
from lit_runner.loggers.wandb_logger import SafeWandbLogger
from lit_runner.report.curves import read_curves
from lit_runner.run_config import RunParts
from lit_runner.runs.evaluations import EvaluationRecord, Evaluations
from lit_runner.runs.folder import BEST, METRICS, MODEL, REPORT, SAMPLES, TEST_PREDICTIONS, RunFolder
from lit_runner.runs.record import RunRecord
from lit_runner.runs.settings import answering_options


class Results:
    """Keeps a run's record up to date while it trains, and writes its model, its test and its report at the end."""

    def __init__(self, parts: RunParts, trainer: Trainer, folder: RunFolder, record: RunRecord) -> None:
        self.parts = parts
        self.trainer = trainer
        self.folder = folder
        self.record = record
        self._best_path = folder / BEST
        self._weights_at_start: str | None = None

    @property
    def _wandb(self) -> SafeWandbLogger | None:
        for logger in self.trainer.loggers:
            if isinstance(logger, SafeWandbLogger):
                return logger
        return None

    # Before training.

    def are_current(self, step: int) -> bool:
        """Return whether a run that ended at `step` has left all that it should, under today's settings."""
        finished = self.record.finished
        if finished is None:
            return False
        if any(finished.get(name) != value for name, value in self.dependencies(step).items()):
            return False
        return self._model_folder_has_best_weights()

    def dependencies(self, step: int) -> dict[str, Any]:
        """Return what the model folder and the test depend on, as the record's `finished` stores it."""
        dependencies: dict[str, Any] = {"step": step, "test": None, "keep_columns": None}
        test_split = self.parts.datamodule.splits.get("test")
        if test_split is not None:
            dependencies["test"] = test_split.summary.fingerprint
            dependencies["keep_columns"] = self.parts.settings.flat.get("data.keep_columns") or None
        for name in answering_options(type(self.parts.model)):
            dependencies[name] = self.parts.model.hparams.get(name)
        return dependencies

    def _model_folder_has_best_weights(self) -> bool:
        """Return whether `model/` still holds the weights that the run has put there."""
        model_folder = self.folder / MODEL
        if not is_whole(model_folder):
            return False
        if self.record.model_hashes:
            return weight_hashes(model_folder) == self.record.model_hashes
        # An older release has noted the step only in the card.
        card_path = model_folder / CARD
        if self.record.best is None or not card_path.is_file():
            return True
        step_line = re.search(r"^steps: (\d+)$", card_path.read_text(errors="replace"), re.MULTILINE)
        return step_line is None or int(step_line[1]) == self.record.best["step"]

    def reset_record(self, step: int) -> None:
        """Make the record that of an unfinished run at `step`."""
        record = self.record
        data = self.parts.datamodule
        total_steps = position.total_steps(self.trainer)
        record.step = step
        record.finished = None
        record.total_steps = None if math.isinf(total_steps) else int(total_steps)
        record.examples = {name: len(split.examples) for name, split in data.splits.items()}
        record.warnings = data.warnings
        record.revision = self.parts.model.backbone.commit
        record.test_scores = {}
        record.test_evaluation = None
        record.baselines = {}
        record.diagnosis = []
        record.cross_validation = None
        record.seeds = None
        record.verdicts.pop("test", None)
        if record.best and (step == 0 or record.best["step"] > step):  # The run goes back to before its best one.
            record.best = None
            record.best_weights = None
            record.verdicts.clear()

    def remember_best_weights(self) -> None:
        """Remember the best weights from before this `fit`. The predictions in the folder were made with them."""
        try:
            self._weights_at_start = self._best_weights_id()
        except DamagedCheckpointError:
            self._weights_at_start = None

    def _best_weights_id(self) -> str | None:
        return weights_id(self._best_path) if self._best_path.exists() else None

    # During training.

    def after_save(self, step: int) -> None:
        """Bring the record up to the checkpoint that has just been saved, and publish both."""
        self.record.step = step
        self._write_record()
        best_step = self.record.best["step"] if self.record.best else None
        if best_step == step and self._wandb is not None:
            self._wandb.summarise_latest(step)
        self._remove_scored_examples(kept_steps=(step, best_step))
        self.folder.publish(step)

    def _remove_scored_examples(self, kept_steps: tuple[int | None, ...]) -> None:
        """Delete the scored examples of the other validations. The report reads only those of the best one."""
        for path in (self.folder / SAMPLES).glob("step-*"):
            number = path.stem.split("-")[1]  # The name of a part may follow it.
            if path.suffix in (".parquet", ".jsonl") and number.isdecimal() and int(number) not in kept_steps:
                self.folder.remove(f"{SAMPLES}/{path.name}")

    def _write_record(self) -> None:
        """Write the record, with the best checkpoint's score and verdict."""
        best = self.parts.checkpoint.best
        verdict = None
        if best is None or math.isnan(best.value):
            self.record.best = None
        else:
            verdict = self._best_verdict(best.step)
            interval = verdict.intervals.get(best.metric) if verdict else None
            self.record.best = {"step": best.step, "metric": best.metric, "value": best.value, "interval": interval}
        self.record.set_verdict("val", verdict)
        self.record.best_weights = self._best_weights_id()
        self.folder.write_record(self.record)

    def _best_verdict(self, best_step: int) -> Verdict | None:
        """Return the verdict of the best validation: from the module, from the record, or else from its checkpoint."""
        latest = self.parts.model.verdict
        if latest is not None and latest.step == best_step and self.trainer.state.fn == "fit":
            return latest
        recorded_best = self.record.best
        if recorded_best is not None and recorded_best["step"] == best_step and "interval" in recorded_best:
            return self.record.verdict("val")
        if not self._best_path.exists():
            return None
        return read_checkpoint(self._best_path).module.verdict

    # After training.

    def export_and_test(self, ranks: Ranks) -> None:
        """Make the model folder from the best checkpoint, test that, and compare its scores with TF-IDF's."""
        self.trainer.optimizers = []  # Their memory is needed for a second copy of the model.
        with bar.status("Saving the model"):
            ranks.first(self._export)
        if "test" in self.parts.datamodule.splits:
            self._test(ranks)
            ranks.first(lambda: replace_card(self.folder / MODEL, self._model_card()))
        with bar.status("Summing up"):
            ranks.first(self._compare_with_words)

    def finish(self, ranks: Ranks) -> None:
        """Print the results, mark the run as finished, write the report, and suggest the next command."""
        ranks.first(self._diagnose)
        ranks.first(console.new_paragraph)
        ranks.first(
            lambda: print_scores(self.record, self.folder, self.parts.checkpoint.best, self.parts.model.monitor)
        )
        self.record.finished = self.dependencies(self.trainer.global_step)
        with bar.status("Writing the report"):
            ranks.first(self._report_and_publish)
        ranks.first(lambda: next_step.suggest_after_fit(self.parts, self.folder))

    def finish_without_model(self, ranks: Ranks, tests: bool) -> None:
        """End a run of which only the scores are needed, such as a fold."""
        self.trainer.optimizers = []
        ranks.first(self._record_best)
        if tests and "test" in self.parts.datamodule.splits:
            self._test(ranks)
        self.record.finished = self.dependencies(self.trainer.global_step)
        ranks.first(self._summarise)
        ranks.first(lambda: self.folder.publish(self.trainer.global_step))

    def _record_best(self) -> None:
        if not self._best_path.exists():  # It was lost, and no step was left to find another.
            atomic.copy_file(Path(self.parts.checkpoint.last_model_path), self._best_path)
        self._write_record()

    def _export(self) -> None:
        self._record_best()
        # The trained module may be sharded, or in a lower precision, so the export loads another.
        best_module = TextModule.load_from_checkpoint(self._best_path, **self.parts.model.hparams)
        export(partial(fill_plain, best_module, self._model_card()), self.folder / MODEL)
        self.record.model_hashes = weight_hashes(self.folder / MODEL)
        weights = weights_id(self._best_path)
        Evaluations(self.folder).retire_predictions(weights, have_weights_changed=weights != self._weights_at_start)

    def _test(self, ranks: Ranks) -> None:
        model = self.parts.model
        evaluation = ranks.first(self._begin_test)
        path_on_rank_zero = ranks.first(self._best_path.absolute)
        checkpoint_path = ranks.share_file(path_on_rank_zero)
        (scores,) = self.trainer.test(
            model, datamodule=self.parts.datamodule, ckpt_path=checkpoint_path, weights_only=True, verbose=False
        )
        evaluation.scores = {name: value for name, value in scores.items() if name != "step"}
        if model.verdict is not None:
            evaluation.verdict = asdict(model.verdict)
            self.record.set_verdict("test", model.verdict)
        self.record.test_scores = evaluation.scores
        self.record.test_evaluation = evaluation.name
        ranks.first(lambda: Evaluations(self.folder).add(evaluation, self.folder / TEST_PREDICTIONS))

    def _begin_test(self) -> EvaluationRecord:
        evaluation = session.describe_evaluation(self.parts, "test", self._best_path)
        Evaluations(self.folder).keep_test_predictions(evaluation)
        return evaluation

    def _scored_splits(self) -> dict[str, Scored]:
        """Return the tables of the best validation and of the test, where there are any."""
        tables = {}
        if self.record.best and "val" in self.parts.datamodule.splits:
            path = self.folder / SAMPLES / f"step-{self.record.best['step']}.parquet"
            validation = ScoredFile.read(path.read_bytes()) if path.exists() else None
            if validation is not None:
                tables["val"] = validation.scored
        if "test" in self.record.verdicts and self.parts.model.evaluation.scored is not None:
            tables["test"] = self.parts.model.evaluation.scored
        return tables

    def _compare_with_words(self) -> None:
        model = self.parts.model
        data = self.parts.datamodule
        tables = self._scored_splits() if model.spec.has_word_baseline else {}
        baseline = word_baseline.trained(model, data, self.trainer.global_step) if tables else None
        if baseline is None:
            return
        for split, scored in tables.items():
            numbers = baseline.numbers(scored, data.splits[split].examples)
            comparison = word_baseline.compare(scored, numbers, baseline.rows)
            if comparison is not None:
                self.record.baselines[split] = asdict(comparison)

    def _diagnose(self) -> None:
        model = self.parts.model
        best = self.parts.checkpoint.best
        is_validated = best is not None and best.metric.startswith("eval_")
        metric = best.metric if best is not None and is_validated else model.monitor
        mode = self.parts.checkpoint.mode if is_validated else model.evaluation.mode_of(metric)
        defaults = model.spec.defaults
        run = FinishedRun(
            folder=self.folder.name,
            record=self.record,
            settings=self.parts.settings,
            curves=read_curves((self.folder / METRICS).read_bytes() if (self.folder / METRICS).exists() else b""),
            metric=metric,
            is_lower_better=mode == "min",
            rate=model.lr,
            larger_model=defaults.larger_model(model.backbone.pretrained) if defaults else None,
        )
        self.record.diagnosis = diagnose(run)

    def _model_card(self) -> str:
        return model_card(self.parts.model, read_checkpoint(self._best_path), self.record)

    def _summarise(self) -> None:
        self._write_record()
        if self._wandb is not None:
            watching.summarise_best(self._wandb, self.folder, self.record, with_texts=self.parts.wandb.samples)

    def _report_and_publish(self) -> None:
        self._summarise()
        if self._wandb is not None and self.parts.wandb.log_model:
            self._wandb.log_model_folder(self.folder / MODEL)
        if watching.write_report(self.folder):
            console.say(f"Report: {self.folder.shown(REPORT)}")
        self.folder.publish(self.trainer.global_step)  # The model does not wait for W&B's uploads.
