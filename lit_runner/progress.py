"""One progress bar over the whole run, in optimiser steps."""

import logging
import math
import sys
import time
from types import SimpleNamespace
from typing import Any

import numpy as np
from lightning import Trainer
from lightning.pytorch.callbacks import ProgressBar
from tqdm import tqdm

from lit_models import TextModule
from lit_models.training import position
from lit_runner import console

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 30.0
_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt} [{elapsed}, {remaining} left{postfix}]"


class StepProgress(ProgressBar):
    """Lightning's bar counts batches within an epoch, so it cannot tell when the run will end.

    Where standard error is a file or a cloud log, it prints a plain line now and then instead.
    """

    def __init__(self) -> None:
        super().__init__()
        self._enabled = True
        self._bars: list[tqdm] = []
        self._shown_at = -math.inf

    def disable(self) -> None:
        """Lightning calls this on all ranks but the first."""
        self._enabled = False

    def enable(self) -> None:
        self._enabled = True

    @property
    def _is_drawn(self) -> bool:
        """A notebook can redraw a line, but cannot go back to the one above."""
        return sys.stderr.isatty() or (console.notebook() is not None and not self._bars)

    def _open(self, name: str, total: float, done: int = 0) -> None:
        known = not math.isinf(total)
        # The bar still keeps the time where it is not drawn.
        stream: Any = sys.stderr if self._enabled and self._is_drawn else SimpleNamespace(write=len)
        layout: dict[str, Any] = {"total": int(total), "bar_format": _FORMAT} if known else {}
        style: dict[str, Any] = {"leave": False, "dynamic_ncols": True, "smoothing": 0.05}
        self._bars.append(tqdm(desc=name, initial=done, file=stream, **layout, **style))
        self._shown_at = -math.inf if name == "Training" else time.monotonic()

    def _advance(self, module: TextModule | None = None) -> None:
        bar, now, on_terminal = self._bars[-1], time.monotonic(), sys.stderr.isatty() or bool(console.notebook())
        bar.update()
        if not self._enabled or (
            now - self._shown_at < (1.0 if on_terminal else _SECONDS_BETWEEN_LINES) and bar.n != bar.total
        ):
            return
        self._shown_at = now
        if module is not None:
            # Reading from a device would stall it, so there the loss is the one last logged.
            loss = module.losses.latest if module.device.type == "cpu" else module.logged_loss
            bar.set_postfix_str(f"epoch {module.current_epoch + 1}" + ("" if loss is None else f", loss {loss:.3f}"))
        if not on_terminal and (module is not None or bar.n != bar.total):
            plain = {"bar_format": bar.bar_format and bar.bar_format.replace("|{bar}|", ""), "ncols": None}
            print(tqdm.format_meter(**bar.format_dict | plain), file=sys.stderr, flush=True)

    def _close(self, trainer: Trainer, pl_module: TextModule) -> None:
        self._bars.pop().close()

    def on_train_start(self, trainer: Trainer, pl_module: TextModule) -> None:
        self._open("Training", position.total_steps(trainer), trainer.global_step)

    def on_train_batch_end(self, trainer: Trainer, pl_module: TextModule, *_: Any) -> None:
        """Count a step. Callbacks run before the module closes it, so the loss shown is the one before."""
        if trainer.global_step > self._bars[-1].n:
            self._advance(pl_module)

    def on_validation_start(self, trainer: Trainer, pl_module: TextModule) -> None:
        """Open a bar under the run's."""
        batches = trainer.num_sanity_val_batches if trainer.sanity_checking else trainer.num_val_batches
        self._open("Validating", np.sum(batches))

    def on_test_start(self, trainer: Trainer, pl_module: TextModule) -> None:
        self._open("Testing", np.sum(trainer.num_test_batches))

    def on_predict_start(self, trainer: Trainer, pl_module: TextModule) -> None:
        self._open("Predicting", np.sum(trainer.num_predict_batches))

    def on_validation_batch_end(self, trainer: Trainer, pl_module: TextModule, *_: Any) -> None:
        self._advance()

    def on_validation_end(self, trainer: Trainer, pl_module: TextModule) -> None:
        """Leave the scores on the screen."""
        self._close(trainer, pl_module)
        if self._enabled and trainer.state.fn == "fit" and pl_module.validation_counts:
            scores: Any = {name: value for name, value in trainer.callback_metrics.items() if name.startswith("eval_")}
            log.info("Step %s: %s", f"{trainer.global_step:,}", console.scores(scores))

    def on_exception(self, trainer: Trainer, pl_module: TextModule, exception: BaseException) -> None:
        """Clear the bars before the message."""
        while self._bars:
            self._close(trainer, pl_module)

    on_test_batch_end = on_predict_batch_end = on_validation_batch_end
    on_train_end = on_test_end = on_predict_end = _close
