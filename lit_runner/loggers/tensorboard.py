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
        super().__init__(
            folder.parent, folder.name, "", default_hp_metric=False, purge_step=steps_done + 1 if steps_done else 0
        )

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """The settings are in `config.yaml`."""

    def save(self) -> None:
        """Lightning's would write those settings to a file."""

    @rank_zero_only
    def log_image(self, key: str, images: list[Any], step: int) -> None:
        for image in images:
            pixels = np.asarray((Image.open(image) if isinstance(image, str) else image).convert("RGB"))
            self.experiment.add_image(key, pixels, step, dataformats="HWC")

    @rank_zero_only
    def log_table(self, key: str, columns: list[str], data: list[list[Any]], step: int) -> None:
        """Log rows as an indented block, in which TensorBoard's Markdown leaves users' text alone."""
        rows = ("\n".join(f"{name}: {value}" for name, value in zip(columns, row, strict=True)) for row in data)
        self.experiment.add_text(key, textwrap.indent("\n\n".join(rows), "    "), step)


def require_tensorboard() -> None:
    """Say now that the package is missing, and not once the run has begun."""
    try:
        import tensorboard  # noqa: F401
    except ImportError:
        raise UsageError("--tensorboard needs its package: pip install tensorboard.") from None
