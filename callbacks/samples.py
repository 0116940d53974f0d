"""What each validation made of some examples, so that one can watch them change."""

import io
import json
import logging
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from lightning import Callback, LightningModule, Trainer

from callbacks import atomic
from callbacks.confusion import CLASS_COLUMNS, Confusion, class_scores, confusion_figure
from callbacks.gathering import from_all_ranks
from lit_models import BertClassifier, ModelError, TextModule
from lit_models.scored import Prediction

log = logging.getLogger(__name__)

COLUMNS = ["input", "target", "prediction"]
_LONGEST_TEXT = 4000


def _shown(record: Prediction) -> Prediction:
    texts = {
        "input": "\n".join(record[side] for side in ("input", "pair") if side in record),
        "target": " | ".join(record.get("targets") or [record.get("target", "")]),
        "prediction": record["prediction"],
    }
    clipped = {name: text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…" for name, text in texts.items()}
    return {"index": record["index"], "score": round(record["score"], 4)} | clipped


def _worst(records: list[Prediction], count: int) -> list[Prediction]:
    return sorted(records, key=lambda record: (record["score"], record["index"]))[:count]


class Samples(Callback):
    """At each validation of a `fit`, keeps the same few examples, the worst ones, and a classifier's confusions.

    They go to `step-N.json` in a folder, and to every logger that takes tables and images.
    """

    def __init__(self, examples: int = 24, dirpath: str | Path | None = None) -> None:
        """The examples are spread evenly over the split. In pretraining they are from its first batch.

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
        self._confusion: Confusion = Counter()

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """Have the module predict while it validates."""
        assert isinstance(pl_module, TextModule)
        pl_module.shows_samples = stage == "fit"

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Choose the examples. The first ones of a sorted file would be all of one kind."""
        size = len(getattr(trainer.val_dataloaders, "dataset", ()))
        spread = getattr(pl_module, "samples_every_batch", True) and size > self.examples
        self._places = set(np.linspace(0, (size if spread else self.examples) - 1, self.examples).astype(int).tolist())
        self._followed, self._worst, self._confusion = [], [], Counter()

    def on_validation_batch_end(self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any) -> None:
        """Keep what is wanted of this device's share."""
        assert isinstance(pl_module, TextModule)
        if not pl_module.shows_samples:
            return
        records = [record | {"score": pl_module.closeness(record)} for record in outputs["predictions"] or ()]
        self._followed += [record for record in records if record["index"] in self._places]
        self._worst = _worst(self._worst + records, self.examples)
        if isinstance(pl_module, BertClassifier):
            self._confusion.update((record["target"], record["prediction"]) for record in records)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Join the devices' shares, and show them."""
        assert isinstance(pl_module, TextModule)
        if not (pl_module.shows_samples and pl_module.validation_counts):
            return
        shares = from_all_ranks((self._followed, self._worst, self._confusion), trainer)
        if not trainer.is_global_zero:
            return
        followed, worst = ([record for share in shares for record in share[part]] for part in (0, 1))
        confusion: Confusion = sum((share[2] for share in shares), Counter())
        content: dict[str, list[Any]] = {
            "followed": [_shown(record) for record in sorted(followed, key=lambda record: record["index"])],
            "worst": [_shown(record) for record in _worst(worst, self.examples)],
            "confusion": [[*pair, count] for pair, count in sorted(confusion.items())],
        }
        folder, step = Path(self.dirpath or Path(trainer.default_root_dir) / "samples"), pl_module.steps_done
        try:
            atomic.write_text(folder / f"step-{step}.json", json.dumps(content, ensure_ascii=False))
            _log([each for each in trainer.loggers if hasattr(each, "log_table")], content["followed"], confusion, step)
        except Exception as error:  # A picture is not worth a run.
            log.warning("Could not show the samples of step %d: %s", step, error)


def _log(loggers: list[Any], followed: list[Any], confusion: Confusion, step: int) -> None:
    for logger in loggers:
        logger.log_table("samples", COLUMNS, [[record[name] for name in COLUMNS] for record in followed], step=step)
    if confusion and loggers:
        from PIL import Image

        picture = io.BytesIO()
        confusion_figure(confusion).savefig(picture, format="png")
        for logger in loggers:
            logger.log_table("class_scores", CLASS_COLUMNS, class_scores(confusion), step=step)
            logger.log_image("confusion_matrix", [Image.open(picture)], step=step)
