"""What each validation made of some examples, so that one can watch them change."""

import io
import json
import logging
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
from lightning import Callback, Trainer

from callbacks import atomic
from lit_models import ModelError, TextModule
from lit_models.panels import Panel, Table
from lit_models.task import Prediction
from lit_models.training.ranks import from_all_ranks

log = logging.getLogger(__name__)

COLUMNS = ["input", "target", "prediction"]
_LONGEST_TEXT = 4000
_MERGE_EVERY = 2**16


@runtime_checkable
class MediaLogger(Protocol):
    """A logger that takes tables and images, as W&B's does."""

    def log_table(self, key: str, columns: list[str], data: list[list[Any]], step: int) -> None: ...

    def log_image(self, key: str, images: list[Any], step: int) -> None: ...


def _text(value: Any) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def _shown(record: Prediction) -> Prediction:
    texts = {
        "input": "\n".join(record[side] for side in ("input", "pair") if side in record),
        "target": " | ".join(map(_text, record.get("targets") or [record.get("target", "")])),
        "prediction": _text(record["prediction"]),
    }
    clipped = {name: text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…" for name, text in texts.items()}
    return {"index": record["index"], "score": round(record["score"], 4)} | clipped


def _worst(records: list[Prediction], count: int) -> list[Prediction]:
    return sorted(records, key=lambda record: (record["score"], record["index"]))[:count]


class Samples(Callback):
    """At each validation of a `fit`, keeps the same few examples, the worst ones, and its task's panels.

    They go to `step-N.json` in a folder, and to every logger that takes tables and images.
    """

    def __init__(self, examples: int = 24, dirpath: str | Path | None = None) -> None:
        """The examples are spread evenly over the split, or over its first batch where the task shows no more.

        Args:
            examples: How many to follow, and how many of the worst to keep.
            dirpath: The folder. By default `samples` in the trainer's `default_root_dir`.
        """
        if examples < 1:
            raise ModelError(f"The Samples callback needs at least 1 example, not {examples}.")
        self.examples = examples
        self.dirpath = dirpath
        self._places: set[int] = set()
        self._followed: list[Prediction] = []
        self._worst: list[Prediction] = []
        self._panels: dict[type[Panel], list[list[Any]]] = {}

    def setup(self, trainer: Trainer, pl_module: TextModule, stage: str) -> None:
        pl_module.shows_samples = stage == "fit"

    def on_validation_start(self, trainer: Trainer, pl_module: TextModule) -> None:
        """Choose the examples. The first ones of a sorted file would be all of one kind."""
        size = len(getattr(trainer.val_dataloaders, "dataset", ()))  # Lightning takes any iterable.
        spread = pl_module.samples_every_batch and size > self.examples
        self._places = set(np.linspace(0, (size if spread else self.examples) - 1, self.examples).astype(int).tolist())
        self._followed, self._worst, self._panels = [], [], {panel: [] for panel in pl_module.spec.panels}

    def on_validation_batch_end(self, trainer: Trainer, pl_module: TextModule, outputs: Any, *_: Any) -> None:
        if not pl_module.shows_samples:
            return
        made = outputs.get("predictions") if isinstance(outputs, dict) else None  # The step may be a user's own.
        records = [record | {"score": pl_module.closeness(record)} for record in made or ()]
        self._followed += [record for record in records if record["index"] in self._places]
        self._worst = _worst(self._worst + records, self.examples)
        for panel, rows in self._panels.items():
            rows += map(panel.row, records)
            if len(rows) % _MERGE_EVERY < len(records) < len(rows):
                rows[:] = panel.merged(rows)

    def on_validation_end(self, trainer: Trainer, pl_module: TextModule) -> None:
        """Join what the devices have kept, and show it."""
        if not (pl_module.shows_samples and pl_module.validation_counts):
            return
        by_rank = from_all_ranks([self._followed, self._worst, *self._panels.values()], trainer)
        if not trainer.is_global_zero:
            return
        followed, worst, *kept = (list(chain(*parts)) for parts in zip(*by_rank, strict=True))
        followed, worst = ([pl_module.settled(record) for record in records] for records in (followed, worst))
        merged = {
            panel: panel.merged(rows + pl_module.panel_rows(panel))
            for panel, rows in zip(self._panels, kept, strict=True)
        }
        content: dict[str, list[Any]] = {
            "followed": [_shown(record) for record in sorted(followed, key=lambda record: record["index"])],
            "worst": [_shown(record) for record in _worst(worst, self.examples)],
            "confusion": [],  # Every file of this format has it.
        } | {panel.key: rows for panel, rows in merged.items()}
        folder, step = Path(self.dirpath or Path(trainer.default_root_dir) / "samples"), pl_module.steps_done
        try:
            atomic.write_text(folder / f"step-{step}.json", json.dumps(content, ensure_ascii=False))
            if loggers := [each for each in trainer.loggers if isinstance(each, MediaLogger)]:
                _log(loggers, content["followed"], [panel(rows) for panel, rows in merged.items() if rows], step)
        except Exception as error:  # A picture is not worth a run.
            log.warning("Could not show the samples of step %d: %s", step, error)


def _log(loggers: Sequence[MediaLogger], followed: list[Any], panels: list[Panel], step: int) -> None:
    from PIL import Image

    tables = [Table("", COLUMNS, [[record[name] for name in COLUMNS] for record in followed], "samples")]
    for table in (*tables, *(table for panel in panels for table in panel.tables() if table.name)):
        for logger in loggers:
            logger.log_table(str(table.name), table.columns, table.rows, step=step)
    for panel in panels:
        panel.figure().savefig(picture := io.BytesIO(), format="png")
        for logger in loggers:
            logger.log_image(panel.image, [Image.open(picture)], step=step)
