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
from lit_runner.report.page import render
from lit_runner.report.runs import read_logs
from lit_runner.runs.folder import METRICS, RECORD, REPORT, RunRecord


class Report(Samples):
    """Logs a `fit` to a folder, and at its end writes `report.html` there. A notebook also shows it."""

    def __init__(self, folder: str | Path = "report", examples: int = 24) -> None:
        """A new run replaces the last one's logs, and one that continues adds to them.

        Args:
            folder: For the page, `metrics.jsonl` and the samples.
            examples: How many to follow, and how many of the worst to show.
        """
        self.folder = Path(folder)
        super().__init__(examples, self.folder / "samples")
        self._logger = jsonl.JsonlLogger(self.folder / METRICS, continues=True)
        if (self.folder / RECORD).exists():
            raise UsageError(f"{folder} is the run folder of a fit command. Give Report another folder.")

    def on_fit_start(self, trainer: Trainer, pl_module: TextModule) -> None:
        if trainer.is_global_zero:
            jsonl.rewind(self._logger.path, pl_module.steps_done or -1)
        trainer.loggers = [*trainer.loggers, self._logger]

    def on_exception(self, trainer: Trainer, *_: Any) -> None:
        self.teardown(trainer)

    def teardown(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        trainer.loggers = [each for each in trainer.loggers if each is not self._logger]

    def on_fit_end(self, trainer: Trainer, pl_module: TextModule) -> None:
        if not trainer.is_global_zero:
            return
        record, data = RunRecord(step=trainer.global_step, finished={"step": trainer.global_step}), trainer.datamodule  # type: ignore[attr-defined]
        settings: dict[str, Any] = {"model": type(pl_module).__name__, "trainer.precision": trainer.precision}
        settings |= {f"model.{name}": value for name, value in pl_module.hparams.items()}
        if isinstance(data, TextDataModule):
            record.examples = {name: len(split.examples) for name, split in data.splits.items()}
            record.warnings = data.warnings
            settings |= {"data.train": data.sources.describe("train"), "data.global_batch_size": data.global_batch_size}
        monitor = pl_module.verdict.headline(pl_module.monitor) if pl_module.verdict else pl_module.monitor
        if curve := read_logs(str(self.folder), record, settings).curves.get(monitor):
            at = curve[1].argmin() if pl_module.mode_of(monitor) == "min" else curve[1].argmax()
            record.best = {"step": int(curve[0][at]), "metric": monitor, "value": float(curve[1][at])}
        atomic.write_text(self.folder / REPORT, page := render([read_logs(str(self.folder), record, settings)]))
        console.show_page(page)
