"""Keeps sample predictions of each validation and test, for the report and for watching them change."""

import io
import json
import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol, cast, runtime_checkable

import numpy as np
from lightning import Callback, Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from callbacks import atomic
from callbacks.marked_mistakes import mark_mistakes
from callbacks.reasons import inputs_with_fields
from callbacks.sample_records import SHORT_TEXT, KeptRecords, RatedRecord, shown
from callbacks.scored_file import ScoredFile, name_for_part
from lit_models import ModelError, TextModule
from lit_models.metrics.evaluation import Evaluation, is_real_evaluation
from lit_models.metrics.scored import Scored
from lit_models.panels import Panel

log = logging.getLogger(__name__)

COLUMNS = ["input", "target", "prediction"]


@runtime_checkable
class MediaLogger(Protocol):
    """A logger that takes tables and images, as W&B's does."""

    def log_table(self, key: str, columns: list[str], data: list[list[Any]], step: int) -> None: ...

    def log_image(self, key: str, images: list[Any], step: int) -> None: ...


def _content(kept: KeptRecords, evaluation: Evaluation) -> dict[str, Any]:
    """Return what goes into an evaluation's JSON file."""
    scorer = evaluation.scorer
    content: dict[str, Any] = {
        "followed": [shown(scorer.as_sample(record)) for record in kept.followed],
        "worst": [shown(scorer.as_sample(record)) for record in kept.worst],
        "marked": {
            record["index"]: kept.marked[record["index"]] for record in kept.worst if record["index"] in kept.marked
        },
        "verdict": asdict(evaluation.verdict) if evaluation.verdict else None,
        "confusion": [],  # Every file of this format has it.
    }
    scored = evaluation.scored
    split_rows = scorer.panel_rows(scored.unseen().numbers) if scored else {}
    is_training_set = scored is not None and scored.seen.all()
    for panel, rows in (kept.seen_panel_rows if is_training_set else kept.panel_rows).items():
        content[panel.key] = panel.merged(rows + split_rows.get(panel.key, []))
    return content


def _scored_file(kept: KeptRecords, scored: Scored) -> ScoredFile:
    indices = set(scored.columns["index"].tolist())
    texts = {}
    for record in (*kept.spread.values.values(), *kept.doubtful):
        if record["index"] not in indices:  # It is of another part.
            continue
        sample = shown(scored.scorer.as_sample(record), SHORT_TEXT)
        texts[record["index"]] = {"place": record.get("place"), **sample}
    return ScoredFile(scored, texts)


class Samples(Callback):
    """Saves sample predictions and the task's tables and plots, at each validation of a `fit` and at a test.

    It keeps the same few examples each time, so that you can watch them change, and also the worst predictions. A
    validation writes them to `step-N.json`, and a few numbers for every example to `step-N.parquet`. A test writes
    `test.json` and `test.parquet`. Data with parts also gets a file for each part, such as `test-part-a.parquet`.

    Loggers that take tables and images get the plots and their tables, which hold only numbers and names of labels.
    """

    def __init__(
        self, examples: int = 24, dirpath: str | Path | None = None, test_name: str = "test", send_texts: bool = False
    ) -> None:
        """The examples are spread evenly over the split. A task that predicts only one batch takes the first ones.

        Args:
            examples: How many examples to show at every validation. The same number of worst predictions is kept.
            dirpath: The folder for the files. By default it is `samples` in the trainer's `default_root_dir`.
            test_name: The name of a test's two files, without their suffixes.
            send_texts: Also give the examples' texts to loggers that may send them off this machine, such as W&B's.
                Without it, only TensorBoard gets them.
        """
        if examples < 1:
            raise ModelError(f"The Samples callback needs at least 1 example, not {examples}.")
        self.examples = examples
        self.dirpath = dirpath
        self.test_name = test_name
        self.send_texts = send_texts
        self._kept: KeptRecords | None = None
        self._tokens_at_last_validation = 0

    def setup(self, trainer: Trainer, pl_module: TextModule, stage: str) -> None:
        pl_module.evaluation.shows_samples = stage in ("fit", "test")

    def on_train_start(self, trainer: Trainer, pl_module: TextModule) -> None:
        self._tokens_at_last_validation = pl_module.steps.tokens.seen or 0

    def on_validation_start(self, trainer: Trainer, pl_module: TextModule) -> None:
        self._kept = None
        if not pl_module.evaluation.shows_samples:
            return
        loader = trainer.test_dataloaders if trainer.testing else trainer.val_dataloaders
        split_size = len(getattr(loader, "dataset", ()))  # Lightning takes any iterable.
        self._kept = self.new_records(pl_module, split_size)

    def new_records(self, module: TextModule, split_size: int) -> KeptRecords:
        """Choose the examples to follow. The first ones of a sorted file would be all of one kind."""
        span = max(split_size, self.examples) if module.spec.predicts_every_batch else self.examples
        indices = np.linspace(0, span - 1, self.examples).astype(int).tolist()
        return KeptRecords(set(indices), self.examples, {panel: [] for panel in module.spec.panels})

    def on_validation_batch_end(
        self, trainer: Trainer, pl_module: TextModule, outputs: Any, batch: Any, *_: Any
    ) -> None:
        records = outputs.get("predictions") if isinstance(outputs, dict) else None  # The step may be a user's own.
        if self._kept is None or not records:
            return
        evaluation = pl_module.evaluation
        filled = inputs_with_fields(batch)
        rated = []
        for record in records:
            notes: Any = evaluation.notes.get(record["index"], {})
            rated.append(cast(RatedRecord, {**record, "score": evaluation.scorer.example_score(record), **notes}))
            if record["index"] in filled:
                rated[-1]["input"] = filled[record["index"]]
        self._kept.add(rated, evaluation.seen_indices)

    def on_validation_end(self, trainer: Trainer, pl_module: TextModule) -> None:
        """Join what the devices have kept, and show it."""
        if self._kept is None or not is_real_evaluation(trainer):
            return
        kept = self._kept.gather(trainer)
        self._kept = None
        if trainer.is_global_zero:
            self._mark_mistakes(trainer, pl_module, kept)
            self.show(trainer, pl_module, kept)

    def _mark_mistakes(self, trainer: Trainer, module: TextModule, kept: KeptRecords) -> None:
        """Explain the worst predictions, as far as the training since the last validation, or before a test, allows."""
        tokens_seen = module.steps.tokens.seen or 0
        trained_tokens = tokens_seen if trainer.testing else tokens_seen - self._tokens_at_last_validation
        self._tokens_at_last_validation = tokens_seen
        try:
            kept.marked = mark_mistakes(module, kept.worst, trained_tokens // trainer.world_size)
        except Exception as error:  # The marks are not worth a run.
            log.warning("Could not mark the words in the worst predictions: %s", error)

    def show(self, trainer: Trainer, module: TextModule, kept: KeptRecords) -> None:
        """Write the files of the module's latest evaluation, and give the loggers its panels."""
        evaluation = module.evaluation
        content = _content(kept, evaluation)
        step = module.steps.done(trainer)
        folder = Path(self.dirpath or Path(trainer.default_root_dir) / "samples")
        name = self.test_name if trainer.testing else f"step-{step}"
        try:
            if evaluation.scored is not None:
                _scored_file(kept, evaluation.scored).write(folder / f"{name}.parquet")
                for part, scored in evaluation.scored_parts.items():
                    _scored_file(kept, scored).write(folder / f"{name_for_part(name, part)}.parquet")
            atomic.write_text(folder / f"{name}.json", json.dumps(content, ensure_ascii=False))
            for logger in trainer.loggers:
                if isinstance(logger, MediaLogger) and not trainer.testing:
                    stays_on_this_machine = isinstance(logger, TensorBoardLogger)
                    log_samples(logger, content, step, with_texts=self.send_texts or stays_on_this_machine)
        except Exception as error:  # A picture is not worth a run.
            log.warning("Could not show the samples of step %d: %s", step, error)

    on_test_start = on_validation_start
    on_test_batch_end = on_validation_batch_end
    on_test_end = on_validation_end


def log_samples(logger: MediaLogger, content: dict[str, Any], step: int, with_texts: bool) -> None:
    """Give a logger the tables and pictures of one validation, from the content of its file."""
    from PIL import Image

    if with_texts:
        rows = [[record[name] for name in COLUMNS] for record in content["followed"]]
        logger.log_table("samples", COLUMNS, rows, step=step)
    for panel in Panel.stored_in(content):
        for table in panel.tables():
            if table.name:
                logger.log_table(table.name, table.columns, table.rows, step=step)
        picture = io.BytesIO()
        panel.figure().savefig(picture, format="png")
        logger.log_image(panel.image, [Image.open(picture)], step=step)
