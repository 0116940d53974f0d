"""Where people watch a `fit`: its loggers while it runs, and its report at the end."""

import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from callbacks import atomic
from lit_runner import console
from lit_runner.cli import TextCLI
from lit_runner.loggers.jsonl import JsonlLogger
from lit_runner.loggers.tensorboard import RunTensorBoardLogger
from lit_runner.loggers.wandb import start_wandb
from lit_runner.report.page import render
from lit_runner.report.runs import read_curves, read_run
from lit_runner.runs.folder import METRICS, REPORT, TENSORBOARD, RunFolder, RunRecord

log = logging.getLogger(__name__)


def start_loggers(cli: TextCLI, folder: RunFolder, record: RunRecord, closing: ExitStack) -> list[Any]:
    """`metrics.jsonl`, and W&B and TensorBoard where they are on. `closing` ends them."""
    loggers: list[Any] = [JsonlLogger(folder / METRICS, continues=True)]
    if cli.config.tensorboard:
        loggers.append(board := RunTensorBoardLogger(folder / TENSORBOARD, record.step))
        closing.callback(board.finalize, "ended")
    config = cli.settings.flat | {"architecture": cli.model.model.config.to_diff_dict()}
    if wandb := start_wandb(cli.wandb, folder.path, Path(folder.name).name, record.id, config):
        loggers.append(wandb)
        saver = cli.checkpoint
        wandb.mode_of = lambda metric: saver.mode if metric == saver.monitor else cli.model.mode_of(metric)
        wandb.keeps_latest = {f"eval_{name}" for name in cli.model.spec.chosen}
        closing.push(lambda kind, *_: wandb.close(succeeded=kind is None))
        if (folder / METRICS).exists():
            with (folder / METRICS).open("rb") as file:
                earlier = read_curves(b"".join(line for line in file if b'"eval_' in line))
            wandb.remember({name: values.tolist() for name, (_, values) in earlier.items()})
    return loggers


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
