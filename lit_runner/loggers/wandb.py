"""Weights & Biases, in a way that never prompts and never stops a run."""

import logging
import os
import shlex
import signal
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.utilities import rank_zero_only

from lit_models.loading import model_folder
from lit_runner.loggers.wandb_service import ServiceLog, release_run_id

log = logging.getLogger(__name__)

_ONLINE_TIMEOUT_SECONDS = 30
_UPLOAD_SECONDS = 1800
_TABLE_PAUSE_SECONDS = 120
_INTERRUPTED_EXIT_CODE = 255  # By this exit code, W&B knows that the user has interrupted a run.
_SIGNAL_STATUS_BASE = 128  # A process that a signal stops exits with this plus the signal's number.


@dataclass
class WandbOptions:
    """Logging to Weights & Biases, during `fit`.

    Args:
        mode: auto follows WANDB_MODE, and else is online where an API key is found.
        project: By default WANDB_PROJECT, or lit-text.
        entity: The user or team. By default the key's own.
        name: By default the name of the run folder.
        group: The group to put the run in. By default the runs of a study form one.
        tags: Labels for the run.
        log_model: Upload the best model as an artifact when the run ends.
        samples: Also send the texts of some validation examples, with their targets and predictions.
    """

    mode: Literal["auto", "online", "offline", "disabled"] = "auto"
    project: str | None = None
    entity: str | None = None
    name: str | None = None
    tags: list[str] | None = None
    log_model: bool = False
    samples: bool = False
    group: str | None = None


def has_key() -> bool:
    """Return whether an API key is found, without a prompt and without the network."""
    import wandb

    if wandb.run is not None:  # While the user has a run open, wandb.login looks for no key and returns False.
        return not wandb.run.offline and not wandb.run.disabled
    return bool(wandb.login(prompt=False, verify=False))


def sweep_trial() -> tuple[str, str] | None:
    """Return the ids of the sweep and of this run, if `wandb agent` has started the program."""
    sweep_id = os.environ.get("WANDB_SWEEP_ID")
    run_id = os.environ.get("WANDB_RUN_ID")
    if not sweep_id or not run_id:
        return None
    return Path(sweep_id).name, Path(run_id).name


def _choose_mode(requested: str) -> str:
    """Return "online", "offline" or "disabled"."""
    if requested == "auto":
        requested = os.environ.get("WANDB_MODE", "auto").lower().replace("dryrun", "offline")
    if requested in ("offline", "disabled"):
        return requested
    if has_key():
        return "online"
    if requested != "auto":
        log.warning("W&B has no API key (see wandb login), so it logs offline.")
    return "offline"


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0] or type(error).__name__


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
                _first_line(error),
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


@contextmanager
def _command_line_hidden() -> Iterator[None]:
    """Hide the arguments in `sys.argv`, which wandb would upload with any password or signature in them.

    The config has the same settings without those secrets.
    """
    command_line = sys.argv
    sys.argv = command_line[:1]
    try:
        yield
    finally:
        sys.argv = command_line


def _run_name(options: WandbOptions, default: str) -> str | None:
    """Return the name of the W&B run. Without a name from the user, W&B names a sweep's trials itself."""
    if options.name:
        return options.name
    if "WANDB_NAME" in os.environ:
        return os.environ["WANDB_NAME"]
    return None if sweep_trial() else default


@_command_line_hidden()
def _start_run(mode: str, options: WandbOptions, folder: Path, name: str, run_id: str, config: dict[str, Any]) -> Any:
    import wandb

    settings: dict[str, Any] = {
        # On SageMaker wandb would replace the run's id with a random one, and so split the run at a restart.
        "sagemaker_disable": True,
        "silent": True,
        "console": "off",
        "init_timeout": _ONLINE_TIMEOUT_SECONDS,
        # By default wandb waits for ever for a server that has gone. `wandb sync` sends what is left.
        "finish_timeout": _UPLOAD_SECONDS if options.log_model else 2 * _ONLINE_TIMEOUT_SECONDS,
    }
    if mode == "offline":
        # wandb's probes of the machine can ask a cloud's metadata service, and offline means no network.
        settings |= {"x_disable_stats": True, "x_disable_meta": True, "x_disable_machine_info": True}
    run = wandb.init(
        mode=mode,  # type: ignore[arg-type]
        dir=folder,
        id=run_id,
        resume="allow",
        reinit="create_new",
        project=options.project or os.environ.get("WANDB_PROJECT", "lit-text"),
        entity=options.entity,
        name=_run_name(options, default=name),
        group=options.group,
        tags=options.tags,
        config=config,
        allow_val_change=True,
        settings=wandb.Settings(**settings),
    )
    run.define_metric("trainer/global_step")
    run.define_metric("*", step_metric="trainer/global_step", step_sync=True)
    return run


def start_wandb(
    options: WandbOptions, folder: Path, name: str, run_id: str, config: dict[str, Any]
) -> SafeWandbLogger | None:
    """Start a W&B run, online if possible and else offline, and return its logger. Return None if there is no run."""
    os.environ.setdefault("WANDB_SILENT", "true")
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    start_run = partial(_start_run, options=options, folder=folder, name=name, run_id=run_id, config=config)
    try:
        mode = _choose_mode(options.mode)
        if mode == "disabled":
            return None
        try:
            run = start_run(mode)
        except Exception as error:
            if mode == "offline":
                raise
            log.warning("W&B cannot be reached (%s), so it logs offline.", _first_line(error))
            release_run_id(run_id, init_error=error)
            mode = "offline"
            run = start_run(mode)
    except Exception as error:  # The client, its service process and the network each raise their own.
        log.warning("W&B did not start (%s). The run goes on without it; metrics.jsonl has the metrics.", error)
        return None
    texts = "" if options.samples else ", without your texts (--wandb.samples true adds some)"
    if mode == "offline":
        wandb_folder = shlex.quote(str(folder / "wandb"))
        log.info("W&B logs offline%s. To upload: wandb sync %s/offline-run-*", texts, wandb_folder)
    else:
        log.info("W&B logs online%s: %s", texts, run.url)
    return SafeWandbLogger(experiment=run, save_dir=folder)
