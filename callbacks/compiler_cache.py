"""What `torch.compile` has made, kept with the run: torch's own cache is lost with the machine."""

import logging
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from callbacks import atomic

log = logging.getLogger(__name__)


class CompilerCache(Callback):
    """Keeps the results of `torch.compile` in a file, so that a run which continues elsewhere compiles faster.

    The file is loaded before training, and written again with a checkpoint whenever more has been compiled. It holds
    code that will be run, so use only a file that you trust. Entries for another torch, device or model are ignored.

    Args:
        path: The file. It need not exist yet.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._size = 0

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Load rank 0's file on every rank."""
        content = b""
        if trainer.is_global_zero and self.path.is_file():
            content = self.path.read_bytes()
        content = trainer.strategy.broadcast(content)
        if not content:
            return
        try:
            loaded = torch.compiler.load_cache_artifacts(content)
        except Exception:  # Damage can surface as nearly any error of pickle.
            loaded = None
        if loaded is None:
            self._size = 0
            log.warning("%s is damaged or of another torch, so the model is compiled again.", self.path)
        else:
            self._size = len(content)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        """Write the file if the cache has grown. After a restart it may know fewer shapes than the file does."""
        if not trainer.is_global_zero:
            return
        artifacts = torch.compiler.save_cache_artifacts()
        if artifacts is None:
            return
        content, _ = artifacts
        if len(content) > self._size:
            self._size = len(content)
            with atomic.replacing(self.path) as file:
                file.write(content)
