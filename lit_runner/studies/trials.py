"""Trains one trial of a search, and checks the best one against the defaults."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from lightning import Callback, LightningModule, Trainer

from callbacks import BestCheckpoint
from lit_models import DivergedError
from lit_models.metrics.evaluation import is_fit_validation
from lit_models.training import position
from lit_runner.choosing import settle
from lit_runner.fitting.run import Fit
from lit_runner.report.comparison import compare_settings
from lit_runner.report.reported_run import Run
from lit_runner.report.runs import read_run
from lit_runner.run_config import RunConfig, RunParts
from lit_runner.runs.folder import seed_folders
from lit_runner.runs.record import RunRecord, Trial
from lit_runner.studies.sampler import Sampler
from lit_runner.studies.subruns import Study, Subrun, without_test_data

CHECKING_SEEDS = 3
"""With how many fresh seeds the best trial and the defaults are each trained again."""


@dataclass
class Settled:
    """A run for which the task's rules have chosen all that a search has left open.

    Attributes:
        values: The values of the searched options and of the open ones.
    """

    parts: RunParts
    values: dict[str, Any]
    reasons: list[str]


def settled(config: RunConfig, searched: Mapping[str, Any]) -> Settled:
    """Apply the task's rules to a run with some `searched` values. A longer run gets a longer warm-up, for example."""
    parts = RunParts(config)
    chosen = settle.choose_anew(parts, searched)
    settle.settle_new_run(parts, chosen)
    values = {name: parts.settings.flat[name] for name in settle.not_given(parts)}
    return Settled(parts, values=values | {"folds": parts.folds, **searched}, reasons=chosen.reasons)


def config_of_trials(config: RunConfig) -> RunConfig:
    """Return what all trials share: one run each, with no test data."""
    return without_test_data(config).with_changes({"folds": 0})


class _Pruning(Callback):
    """Notes each validation's score, and stops a trial that is behind the others."""

    def __init__(self, sampler: Sampler, checkpoint: BestCheckpoint) -> None:
        self._sampler = sampler
        self._checkpoint = checkpoint
        self.curve: list[list[float]] = []

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        score = trainer.callback_metrics.get(self._checkpoint.ranking_metric(trainer))
        if not is_fit_validation(trainer) or score is None or not math.isfinite(score):
            return
        tenths = int(10 * trainer.global_step / position.total_steps(trainer))
        self.curve.append([tenths, trainer.strategy.broadcast(float(score))])
        self._stop_if_behind(trainer)

    def _stop_if_behind(self, trainer: Trainer) -> None:
        if self._sampler.should_prune(self.curve):
            trainer.should_stop = True

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint["callbacks"]["Pruning"] = {"curve": self.curve}

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        self.curve = checkpoint["callbacks"]["Pruning"]["curve"]
        self._stop_if_behind(trainer)


class Outcome(NamedTuple):
    """The trial whose settings the model gets, and the reason in words."""

    winner: int
    finding: str


class Trials:
    """Trains the runs of a search.

    Args:
        study: Its own run is the one that the defaults would give. It is never trained.
        trials: The list in that run's record.
    """

    def __init__(self, study: Study, trials: list[Trial]) -> None:
        self._study = study
        self._trials = trials
        self._config = config_of_trials(study.fit.parts.run_config)

    def searched_values(self, number: int) -> dict[str, Any]:
        """Return the values that a trial is given. Trial 0 is given none, so that it is exactly the defaults."""
        return self._trials[number]["values"] if number else {}

    def _config_of(self, number: int) -> RunConfig:
        searched = self.searched_values(number)
        values = self._study.fit.ranks.each(lambda: settled(self._config, searched).values)
        return self._config.with_changes(values)

    def _train_run(self, fit: Fit) -> None:
        # A trial is scored as the final run will be kept: with folds, that is at its last step.
        fit.parts.checkpoint.keeps_last = bool(self._study.fit.parts.folds)
        fit.train()

    def _train_unless_diverged(self, subrun: Subrun, train: Callable[[Fit], None]) -> RunRecord | None:
        try:
            return self._study.train(subrun, train)
        except DivergedError:
            self._study.give_up(subrun)
            return None

    def train(self, number: int, sampler: Sampler) -> None:
        """Bring a trial to its end, and fill in its results."""
        trial = self._trials[number]
        started = time.monotonic()

        def train_with_pruning(fit: Fit) -> None:
            pruning = _Pruning(sampler, fit.parts.checkpoint)
            fit.add_callback(pruning)
            self._train_run(fit)
            trial["curve"] = pruning.curve
            self._study.save_record()  # The curve is in the checkpoint, which is about to be deleted.

        subrun = Subrun(f"trials/trial-{number}", title=f"trial {number}", config=self._config_of(number))
        record = self._train_unless_diverged(subrun, train_with_pruning)
        trial["seconds"] = self._study.fit.ranks.first(lambda: round(time.monotonic() - started, 2))
        if record is None or record.best is None:
            trial["state"] = "diverged"
            return
        trial["state"] = "pruned" if sampler.should_prune(trial["curve"]) else "finished"
        trial["metric"] = record.best["metric"]
        trial["score"] = record.best["value"]
        trial["loss"] = record.validation_scores.get("eval_loss")

    def _train_fresh_seeds(self, number: int) -> list[str] | None:
        """Train a trial again with other seeds. Return their folders, or None if one of them diverges."""
        config = self._config_of(number)
        names = []
        for seed in seed_folders(config.values.seed_everything, count=1 + CHECKING_SEEDS):
            subrun = Subrun(
                name=f"trials/trial-{number}-seed-{seed}",
                title=f"trial {number} with seed {seed}",
                config=config.with_changes({"seed_everything": seed}),
            )
            if self._train_unless_diverged(subrun, self._train_run) is None:
                return None
            names.append(subrun.name)
        return names

    def _read_runs(self, names: list[str]) -> list[Run]:
        return [read_run(str(self._study.fit.folder.subfolder(name).path.absolute())) for name in names]

    def check(self, best: int) -> Outcome:
        """Find out whether the best trial is really better than the defaults. If it falls behind them, they win.

        The best of many trials has had some luck. Runs with fresh seeds have not.
        """
        of_defaults = self._train_fresh_seeds(0) if self._trials[0]["state"] == "finished" else None
        if of_defaults is None:
            return Outcome(best, f"Trial {best} is safer than the defaults, which have diverged.")
        of_best = self._train_fresh_seeds(best)
        if of_best is None:
            return Outcome(0, f"Trial {best} has diverged with another seed, so the model has the defaults.")

        def outcome() -> Outcome:
            metric = str(self._trials[best]["metric"])
            comparison = compare_settings(self._read_runs(of_defaults), self._read_runs(of_best), metric)
            finding = (
                f"Trial {best} against the defaults, with fresh seeds: {comparison.finding} {comparison.evidence} "
                "These rows have also chosen the trial, so they favour it."
            )
            if comparison.is_behind:
                return Outcome(0, f"{finding} It is behind all the same, so the model has the defaults.")
            return Outcome(best, finding)

        return self._study.fit.ranks.first(outcome)
