"""Where people watch a `fit`: its loggers while it runs, and its report at the end."""

import json
import logging
from contextlib import ExitStack
from pathlib import Path

from lightning.pytorch.loggers import Logger

from callbacks import atomic
from callbacks.samples import log_samples
from lit_runner import console
from lit_runner.loggers.jsonl import JsonlLogger
from lit_runner.loggers.tensorboard import RunTensorBoardLogger
from lit_runner.loggers.wandb import start_wandb
from lit_runner.loggers.wandb_logger import SafeWandbLogger, SummaryMedia
from lit_runner.report.curves import read_curves
from lit_runner.report.page import render
from lit_runner.report.runs import read_run
from lit_runner.run_config import RunParts
from lit_runner.runs.folder import METRICS, REPORT, SAMPLES, SPECIALIZATION, TENSORBOARD, RunFolder
from lit_runner.runs.record import RunRecord

log = logging.getLogger(__name__)


def start_loggers(parts: RunParts, folder: RunFolder, record: RunRecord, cleanup: ExitStack) -> list[Logger]:
    """Start the logger of `metrics.jsonl`, and W&B and TensorBoard where they are on. `cleanup` ends them."""
    loggers: list[Logger] = [JsonlLogger(folder / METRICS, continues=True)]
    if parts.tensorboard:
        tensorboard = _start_tensorboard(folder, record.step)
        loggers.append(tensorboard)
        cleanup.callback(tensorboard.finalize, "ended")
    config = parts.settings.flat | {"architecture": parts.model.model.config.to_diff_dict()}
    wandb = start_wandb(parts.wandb, folder=folder.path, name=Path(folder.name).name, run_id=record.id, config=config)
    if wandb is not None:
        loggers.append(wandb)
        cleanup.push(lambda error_type, error, traceback: wandb.close(error))
        if record.best:
            wandb.summarise(record.best["step"], _scores_at(record.best["step"], folder))
    return loggers


def _start_tensorboard(folder: RunFolder, step: int) -> RunTensorBoardLogger:
    """Start TensorBoard's logger, and put its event file on the run folder's list."""
    files_before = folder.own_files()
    logger = RunTensorBoardLogger(folder / TENSORBOARD, step)
    logger.experiment.flush()  # The first use of the experiment creates the event file.
    folder.list_new_files(TENSORBOARD, files_before)
    return logger


def _scores_at(step: int, folder: RunFolder) -> dict[str, float]:
    """Read the scores of the run's validation at a step."""
    if not (folder / METRICS).exists():
        return {}
    with (folder / METRICS).open("rb") as file:
        validation_lines = [line for line in file if b'"eval_' in line]
    curves = read_curves(b"".join(validation_lines))
    return {
        name: curve.value_at(step) for name, curve in curves.items() if name.startswith("eval_") and step in curve.steps
    }


def summarise_best(wandb: SafeWandbLogger, folder: RunFolder, record: RunRecord, with_texts: bool) -> None:
    """Leave W&B's summary with the scores, tables and pictures of the saved model."""
    if not record.best:
        return
    step = record.best["step"]
    wandb.summarise(step, _scores_at(step, folder))
    if step == record.step and not wandb.has_failed:
        return  # Its tables and pictures were the last to be logged.
    samples = folder / SAMPLES / f"step-{step}.json"
    heat_map = folder / SPECIALIZATION / f"step-{step}.png"
    try:
        if samples.exists():
            log_samples(SummaryMedia(wandb), json.loads(samples.read_bytes()), step, with_texts)
        if heat_map.exists():
            SummaryMedia(wandb).log_image("specialization_heat_map", [str(heat_map)], step)
    except Exception as error:  # A failure to draw must not fail the run.
        log.warning("Could not put the pictures of step %d into W&B's summary: %s", step, error)


def write_report(folder: RunFolder) -> bool:
    """Write the report, and return whether that worked. A failure costs only a warning."""
    try:
        run = read_run(str(folder.path.absolute()), locate=lambda name: str(folder.subfolder(name).path.absolute()))
        run.name = Path(folder.name).name or run.name  # A remote run was read from its local copy.
        page = render([run])
        atomic.write_text(folder / REPORT, page)
        console.show_page(page)
    except Exception as error:  # A failure to draw must not fail the run.
        log.warning("Could not write the report (%s). The run is whole.", error)
        return False
    return True
