"""Logs to a W&B run that has started, in a way that never stops the training."""

import logging
import shlex
import signal
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.utilities import rank_zero_only

from lit_models.errors import first_line
from lit_models.loading import model_folder
from lit_runner.loggers.wandb_service import ServiceLog

log = logging.getLogger(__name__)


_TABLE_PAUSE_SECONDS = 120
_INTERRUPTED_EXIT_CODE = 255  # By this exit code, W&B knows that the user has interrupted a run.
_SIGNAL_STATUS_BASE = 128  # A process that a signal stops exits with this plus the signal's number.


class SafeWandbLogger(WandbLogger):
    """Logs to W&B. A call that fails loses only its own values, and the first failure costs a warning.

    Attributes:
        has_failed: Whether any call has failed, so that W&B may lack some values.
    """

    def __init__(self, experiment: Any, save_dir: Path) -> None:
        super().__init__(experiment=experiment, save_dir=save_dir)
        self.has_failed = False
        self._tables_resume_at = 0.0
        self._service_log = ServiceLog(Path(experiment.settings.log_internal))
        self._latest_scores: dict[str, float] = {}
        self._best_scores: dict[str, float] = {}

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """Catch any error, and warn of the first."""
        try:
            yield
        except Exception as error:  # The client, its service process and the network each raise their own.
            self._note_failure(error)

    def _note_failure(self, error: Exception) -> None:
        if not self.has_failed:
            log.warning(
                "W&B failed (%s). The run goes on, and W&B gets later values if it recovers. "
                "metrics.jsonl has all the metrics.",
                first_line(error),
            )
        self.has_failed = True

    def _warn_if_key_is_refused(self) -> None:
        refusal = self._service_log.new_refusal()
        if refusal:
            log.warning(
                "W&B has refused the API key (%s), and gets no more of this run. "
                "When the run has ended, run wandb login --relogin, and then wandb sync %s",
                refusal,
                shlex.quote(self.experiment.settings.sync_dir),
            )

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self._warn_if_key_is_refused()
        with self._guarded():
            super().log_metrics(metrics, step)
            scores = {name: value for name, value in metrics.items() if name.startswith("eval_")}
            self._latest_scores |= scores
            if scores and self._best_scores:
                # Logging has just put the latest scores into the summary, so put the best checkpoint's back.
                self.experiment.summary.update(self._best_scores)

    @rank_zero_only
    def log_table(
        self,
        key: str,
        columns: list[str] | None = None,
        data: list[list[Any]] | None = None,
        dataframe: Any = None,
        step: int | None = None,
    ) -> None:
        """Log a table, unless one has failed a short while ago.

        wandb queues metrics, but asks the server before it takes a table. In an outage each table blocks for 20 s.
        """
        import wandb

        if time.monotonic() < self._tables_resume_at:
            return
        row = {key: wandb.Table(columns=columns, data=data, dataframe=dataframe)}  # type: ignore[arg-type]
        try:
            super().log_metrics(row, step)  # type: ignore[arg-type]
        except Exception as error:  # The client, its service process and the network each raise their own.
            self._tables_resume_at = time.monotonic() + _TABLE_PAUSE_SECONDS
            self._note_failure(error)

    def summarise(self, step: int, scores: Mapping[str, float]) -> None:
        """Have the summary, which tables and sweeps read, show the scores of the best checkpoint from now on.

        With `define_metric`, each score would have a best step of its own, and be an object under another name.
        """
        self._best_scores = {**scores, "best_step": step}
        with self._guarded():
            self.experiment.summary.update(self._best_scores)

    def summarise_latest(self, step: int) -> None:
        """Have the summary show the scores of the validation that has just been logged, from now on."""
        self.summarise(step, self._latest_scores)

    def log_model_folder(self, folder: Path) -> None:
        """Upload a model folder as the run's artifact, without the files that the user has added to it."""
        import wandb

        with self._guarded():
            artifact = wandb.Artifact(f"model-{self.experiment.id}", "model")
            for name in sorted(model_folder.file_list(folder).names()):
                artifact.add_file(str(folder / name), name)
            self.experiment.log_artifact(artifact, aliases=["best"])

    def log_hyperparams(self, params: Any) -> None:
        """Do nothing. The run was started with the full config, of which these are a part."""

    def close(self, ending: BaseException | None) -> None:
        """End the W&B run. Lightning's `finalize` leaves it open, and its file unflushed.

        Args:
            ending: The exception that is ending the process, or None after a success.
        """
        status = ending.code if isinstance(ending, SystemExit) else None
        with self._guarded():
            if ending is None:
                self.experiment.finish(exit_code=0)
            elif isinstance(ending, KeyboardInterrupt) or status == _SIGNAL_STATUS_BASE + signal.SIGINT:
                self.experiment.finish(exit_code=_INTERRUPTED_EXIT_CODE)
            elif isinstance(status, int) and status > _SIGNAL_STATUS_BASE:
                # With this mark and any exit code but 0, W&B shows the run as pre-empted, and a sweep queues it again.
                self.experiment.mark_preempting()
                self.experiment.finish(exit_code=status)
            else:
                self.experiment.finish(exit_code=1)
        self._warn_if_key_is_refused()


class SummaryMedia:
    """Takes tables and images as a logger does, and puts them into the summary of a W&B run."""

    def __init__(self, logger: SafeWandbLogger) -> None:
        self._summary = logger.experiment.summary

    def log_table(self, key: str, columns: list[str], data: list[list[Any]], step: int) -> None:
        import wandb

        self._summary[key] = wandb.Table(columns=list(columns), data=list(data))

    def log_image(self, key: str, images: list[Any], step: int) -> None:
        import wandb

        self._summary[key] = [wandb.Image(image) for image in images]
