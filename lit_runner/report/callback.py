"""The report, for a trainer of a user's own."""

from pathlib import Path
from typing import Any

from lightning import Trainer

from callbacks import Samples, atomic
from datamodules import TextDataModule
from lit_models import TextModule
from lit_runner import console
from lit_runner.errors import UsageError
from lit_runner.loggers import jsonl
from lit_runner.report.curves import Curve
from lit_runner.report.page import render
from lit_runner.report.runs import read_logs
from lit_runner.runs.folder import METRICS, RECORD, REPORT
from lit_runner.runs.record import BestScore, RunRecord


def _describe_run(trainer: Trainer, module: TextModule) -> tuple[RunRecord, dict[str, Any]]:
    """Return the record and the settings that the `fit` command would have stored, as far as they are known."""
    record = RunRecord(step=trainer.global_step, finished={"step": trainer.global_step})
    settings: dict[str, Any] = {"model": type(module).__name__, "trainer.precision": trainer.precision}
    for name, value in module.hparams.items():
        settings[f"model.{name}"] = value
    data = trainer.datamodule  # type: ignore[attr-defined]
    if isinstance(data, TextDataModule):
        record.examples = {name: len(split.examples) for name, split in data.splits.items()}
        record.warnings = data.warnings
        settings["data.train"] = data.sources.describe("train")
        settings["data.global_batch_size"] = data.global_batch_size
    return record, settings


def _best_validation(module: TextModule, curves: dict[str, Curve]) -> BestScore | None:
    """Return the best point of the monitor's curve, as the `best` of a run's record."""
    monitor = module.verdict.headline(module.monitor) if module.verdict else module.monitor
    if monitor not in curves:
        return None
    steps, values = curves[monitor]
    best_index = values.argmin() if module.evaluation.mode_of(monitor) == "min" else values.argmax()
    return {"step": int(steps[best_index]), "metric": monitor, "value": float(values[best_index])}


class Report(Samples):
    """Writes `report.html` at the end of `trainer.fit`, in a script of your own. A notebook also shows the page."""

    def __init__(self, folder: str | Path = "report", examples: int = 24) -> None:
        """The metrics and samples are logged to a folder. A new run replaces them, and a continued run adds to them.

        Args:
            folder: The folder for the page, `metrics.jsonl` and the samples. It cannot be the run folder of a `fit`
                command.
            examples: How many examples to show at every validation. The same number of worst predictions is shown.
        """
        self.folder = Path(folder)
        super().__init__(examples, self.folder / "samples")
        self._logger = jsonl.JsonlLogger(self.folder / METRICS, continues=True)
        if (self.folder / RECORD).exists():
            raise UsageError(f"{folder} is the run folder of a fit command. Give Report another folder.")

    def on_fit_start(self, trainer: Trainer, pl_module: TextModule) -> None:
        if trainer.is_global_zero:
            last_kept_step = pl_module.steps.done(trainer) or -1  # A new run keeps nothing, not even step 0.
            jsonl.rewind(self._logger.path, last_kept_step)
        trainer.loggers = [*trainer.loggers, self._logger]

    def on_exception(self, trainer: Trainer, *_: Any) -> None:
        self.teardown(trainer)

    def teardown(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        trainer.loggers = [logger for logger in trainer.loggers if logger is not self._logger]

    def on_fit_end(self, trainer: Trainer, pl_module: TextModule) -> None:
        if not trainer.is_global_zero:
            return
        record, settings = _describe_run(trainer, pl_module)
        curves = read_logs(str(self.folder), record, settings).curves
        record.best = _best_validation(pl_module, curves)
        run = read_logs(str(self.folder), record, settings)  # Now this finds the samples of the best step.
        page = render([run])
        atomic.write_text(self.folder / REPORT, page)
        console.show_page(page)
