"""TensorBoard, with the names that W&B and `metrics.jsonl` have."""

import textwrap
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.utilities import rank_zero_only
from PIL import Image

from lit_runner.errors import UsageError


class RunTensorBoardLogger(TensorBoardLogger):
    """Writes to one folder. Steps after `steps_done`, which a resume runs again, are hidden."""

    def __init__(self, folder: Path, steps_done: int) -> None:
        first_hidden_step = steps_done + 1 if steps_done else 0
        super().__init__(
            save_dir=folder.parent, name=folder.name, version="", default_hp_metric=False, purge_step=first_hidden_step
        )

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """Do nothing, because the settings are in `config.yaml`."""

    def save(self) -> None:
        """Do nothing. Lightning's method would write the settings to a file of its own."""

    @rank_zero_only
    def log_image(self, key: str, images: list[Any], step: int) -> None:
        for image in images:
            picture = Image.open(image) if isinstance(image, str) else image
            pixels = np.asarray(picture.convert("RGB"))
            self.experiment.add_image(key, pixels, step, dataformats="HWC")

    @rank_zero_only
    def log_table(self, key: str, columns: list[str], data: list[list[Any]], step: int) -> None:
        """Log rows as an indented block, in which TensorBoard's Markdown leaves users' text alone."""
        paragraphs = []
        for row in data:
            lines = [f"{name}: {value}" for name, value in zip(columns, row, strict=True)]
            paragraphs.append("\n".join(lines))
        text = textwrap.indent("\n\n".join(paragraphs), "    ")
        self.experiment.add_text(key, text, step)


def require_tensorboard() -> None:
    """Raise if the package is missing, so that the user hears of it before the run begins."""
    try:
        import tensorboard  # noqa: F401
    except ImportError:
        raise UsageError("--tensorboard needs its package: pip install tensorboard.") from None
