"""What each validation and test made of its examples, for the report and for watching them change."""

import io
import json
import logging
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
from lightning import Callback, Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from callbacks import atomic
from callbacks.scored_file import ScoredFile
from lit_models import ModelError, TextModule
from lit_models.metrics.scored import EvenSample
from lit_models.panels import Panel
from lit_models.task import Prediction
from lit_models.training.ranks import from_all_ranks

log = logging.getLogger(__name__)

COLUMNS = ["input", "target", "prediction"]
_LONGEST_TEXT = 4000
_MERGE_EVERY = 2**16
_MOST_TEXTS, _MOST_DOUBTS, _MOST_PROBABILITIES, _SHORT_TEXT = 4096, 100, 2**19, 400


@runtime_checkable
class MediaLogger(Protocol):
    """A logger that takes tables and images, as W&B's does."""

    def log_table(self, key: str, columns: list[str], data: list[list[Any]], step: int) -> None: ...

    def log_image(self, key: str, images: list[Any], step: int) -> None: ...


def _text(value: Any) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def _shown(record: Prediction, longest: int = _LONGEST_TEXT) -> Prediction:
    texts = {
        "input": "\n".join(record[side] for side in ("input", "pair") if side in record),
        "target": " | ".join(map(_text, record.get("targets") or [record.get("target", "")])),
        "prediction": _text(record["prediction"]),
    }
    clipped = {name: text if len(text) <= longest else f"{text[:longest]}…" for name, text in texts.items()}
    return {"index": record["index"], "score": round(record["score"], 4)} | clipped


def _worst(records: list[Prediction], count: int) -> list[Prediction]:
    return sorted(records, key=lambda record: (record["score"], record["index"]))[:count]


def _brief(record: Prediction) -> Prediction:
    """What it takes to settle and list a record."""
    answers = "target", "prediction", "probabilities", "entities", "target_entities"
    names = "index", "score", "place", "label_probability", "input", "pair", *answers
    brief = {name: record[name] for name in names if name in record}
    return brief | {name: record[name][: _SHORT_TEXT + 1] for name in ("input", "pair") if name in record}


def _doubts(records: list[Prediction]) -> list[Prediction]:
    known = (record for record in records if record.get("label_probability") is not None)
    return sorted(known, key=lambda record: (record["label_probability"], record["index"]))[:_MOST_DOUBTS]


class Samples(Callback):
    """At each validation of a `fit`, keeps the same few examples, the worst ones, and its task's panels.

    They go to `step-N.json` in a folder, and `step-N.parquet` has a few numbers for every example. A test leaves
    `test.json` and `test.parquet`. Every logger that takes tables and images gets the panels, which hold only numbers
    and the names of labels.
    """

    def __init__(
        self, examples: int = 24, dirpath: str | Path | None = None, test_name: str = "test", send_texts: bool = False
    ) -> None:
        """The examples are spread evenly over the split, or over its first batch where the task shows no more.

        Args:
            examples: How many to follow, and how many of the worst to keep.
            dirpath: The folder. By default `samples` in the trainer's `default_root_dir`.
            test_name: That of a test's two files.
            send_texts: Give the examples' texts to loggers that may send them off this machine, such as W&B's.
        """
        if examples < 1:
            raise ModelError(f"The Samples callback needs at least 1 example, not {examples}.")
        self.examples = examples
        self.dirpath, self.test_name = dirpath, test_name
        self.send_texts = send_texts
        self._places: set[int] = set()
        self._followed: list[Prediction] = []
        self._worst: list[Prediction] = []
        self._doubts: list[Prediction] = []
        self._texts = EvenSample()
        self._panels: dict[type[Panel], list[list[Any]]] = {}

    def setup(self, trainer: Trainer, pl_module: TextModule, stage: str) -> None:
        pl_module.shows_samples = stage in ("fit", "test")

    def on_validation_start(self, trainer: Trainer, pl_module: TextModule) -> None:
        """Choose the examples. The first ones of a sorted file would be all of one kind."""
        loader = trainer.test_dataloaders if trainer.testing else trainer.val_dataloaders
        size = len(getattr(loader, "dataset", ()))  # Lightning takes any iterable.
        spread = pl_module.samples_every_batch and size > self.examples
        self._places = set(np.linspace(0, (size if spread else self.examples) - 1, self.examples).astype(int).tolist())
        self._followed, self._worst, self._panels = [], [], {panel: [] for panel in pl_module.spec.panels}
        self._doubts, self._texts = [], EvenSample(_MOST_TEXTS)

    def on_validation_batch_end(self, trainer: Trainer, pl_module: TextModule, outputs: Any, *_: Any) -> None:
        if not pl_module.shows_samples:
            return
        made = outputs.get("predictions") if isinstance(outputs, dict) else None  # The step may be a user's own.
        notes = pl_module.evaluation.scorekeeper.latest
        records = [each | {"score": pl_module.closeness(each)} | notes.get(each["index"], {}) for each in made or ()]
        self._followed += [record for record in records if record["index"] in self._places]
        self._worst = _worst(self._worst + records, self.examples)
        self._doubts = _doubts(self._doubts + (briefs := list(map(_brief, records))))
        for brief in briefs:
            self._texts.size = min(
                self._texts.size, 1 + _MOST_PROBABILITIES // (1 + len(brief.get("probabilities", ())))
            )
            self._texts.add(brief["index"], brief)
        for panel, rows in self._panels.items():
            rows += map(panel.row, records)
            if len(rows) % _MERGE_EVERY < len(records) < len(rows):
                rows[:] = panel.merged(rows)

    def on_validation_end(self, trainer: Trainer, pl_module: TextModule) -> None:
        """Join what the devices have kept, and show it."""
        if not (pl_module.shows_samples and pl_module.validation_counts):
            return
        by_rank = from_all_ranks([self._followed, self._worst, self._doubts, *self._panels.values()], trainer)
        texts, self._texts = self._texts.gather(trainer), EvenSample()
        if not trainer.is_global_zero:
            return
        followed, worst, doubts, *kept = (list(chain(*parts)) for parts in zip(*by_rank, strict=True))
        followed, worst = ([pl_module.settled(record) for record in records] for records in (followed, worst))
        merged = {
            panel: panel.merged(rows + pl_module.panel_rows(panel))
            for panel, rows in zip(self._panels, kept, strict=True)
        }
        content: dict[str, Any] = {
            "followed": [_shown(record) for record in sorted(followed, key=lambda record: record["index"])],
            "worst": [_shown(record) for record in _worst(worst, self.examples)],
            "verdict": pl_module.verdict and asdict(pl_module.verdict),
            "confusion": [],  # Every file of this format has it.
        } | {panel.key: rows for panel, rows in merged.items()}
        folder, step = Path(self.dirpath or Path(trainer.default_root_dir) / "samples"), pl_module.steps_done
        name = self.test_name if trainer.testing else f"step-{step}"
        try:
            if pl_module.evaluation.scored is not None:
                listed = map(pl_module.settled, [*texts.values(), *_doubts(doubts)])
                shown = {each["index"]: {"place": each.get("place")} | _shown(each, _SHORT_TEXT) for each in listed}
                ScoredFile(pl_module.evaluation.scored, shown).write(folder / f"{name}.parquet")
            atomic.write_text(folder / f"{name}.json", json.dumps(content, ensure_ascii=False))
            for logger in trainer.loggers:
                if isinstance(logger, MediaLogger) and not trainer.testing:
                    log_samples(logger, content, step, self.send_texts or isinstance(logger, TensorBoardLogger))
        except Exception as error:  # A picture is not worth a run.
            log.warning("Could not show the samples of step %d: %s", step, error)

    on_test_start, on_test_batch_end, on_test_end = on_validation_start, on_validation_batch_end, on_validation_end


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
