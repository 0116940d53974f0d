"""Where people watch a `fit`: its loggers while it runs, and its report at the end."""

import json
import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from callbacks import atomic
from callbacks.samples import log_samples
from lit_runner import console
from lit_runner.cli import TextCLI
from lit_runner.loggers.jsonl import JsonlLogger
from lit_runner.loggers.tensorboard import RunTensorBoardLogger
from lit_runner.loggers.wandb import SafeWandbLogger, SummaryMedia, start_wandb
from lit_runner.report.page import render
from lit_runner.report.runs import read_curves, read_run
from lit_runner.runs.folder import METRICS, REPORT, SAMPLES, SPECIALIZATION, TENSORBOARD, RunFolder, RunRecord

log = logging.getLogger(__name__)


def start_loggers(cli: TextCLI, folder: RunFolder, record: RunRecord, closing: ExitStack) -> list[Any]:
    """`metrics.jsonl`, and W&B and TensorBoard where they are on. `closing` ends them."""
    loggers: list[Any] = [JsonlLogger(folder / METRICS, continues=True)]
    if cli.config.tensorboard:
        before = folder.own_files()
        board = RunTensorBoardLogger(folder / TENSORBOARD, record.step)
        _ = board.experiment  # This makes its file.
        folder.list_new_files(TENSORBOARD, before)
        loggers.append(board)
        closing.callback(board.finalize, "ended")
    config = cli.settings.flat | {"architecture": cli.model.model.config.to_diff_dict()}
    if wandb := start_wandb(cli.wandb, folder.path, Path(folder.name).name, record.id, config):
        loggers.append(wandb)
        closing.push(lambda kind, ending, trace: wandb.close(ending))
        if record.best:
            wandb.summarise(record.best["step"], _scores_at(record.best["step"], folder))
    return loggers


def _scores_at(step: int, folder: RunFolder) -> dict[str, float]:
    """Read the scores of the run's validation at a step."""
    if not (folder / METRICS).exists():
        return {}
    with (folder / METRICS).open("rb") as file:
        curves = read_curves(b"".join(line for line in file if b'"eval_' in line))
    of_validation = {name: curve for name, curve in curves.items() if name.startswith("eval_")}
    return {name: float(values[steps == step][0]) for name, (steps, values) in of_validation.items() if step in steps}


def summarise_best(wandb: SafeWandbLogger, folder: RunFolder, record: RunRecord, with_texts: bool) -> None:
    """Leave W&B's summary with the scores, tables and pictures of the saved model."""
    if not record.best or wandb.failed:
        return
    step = record.best["step"]
    wandb.summarise(step, _scores_at(step, folder))
    if step == record.step:
        return  # Its tables and pictures were the last to be logged.
    samples = folder / SAMPLES / f"step-{step}.json"
    heat_map = folder / SPECIALIZATION / f"step-{step}.png"
    try:
        if samples.exists():
            log_samples(SummaryMedia(wandb), json.loads(samples.read_bytes()), step, with_texts)
        if heat_map.exists():
            SummaryMedia(wandb).log_image("specialization_heat_map", [str(heat_map)], step)
    except Exception as error:  # A picture is not worth a run.
        log.warning("Could not put the pictures of step %d into W&B's summary: %s", step, error)


def write_report(folder: RunFolder) -> bool:
    """Whether the report could be written. A failure costs only a warning."""
    try:
        run = read_run(str(folder.path.absolute()))
        run.name = Path(folder.name).name or run.name  # Not that of a remote run's local copy.
        atomic.write_text(folder / REPORT, page := render([run]))
        console.show_page(page)
    except Exception as error:  # A picture is not worth a run.
        log.warning("Could not write the report (%s). The run is whole.", error)
        return False
    return True
