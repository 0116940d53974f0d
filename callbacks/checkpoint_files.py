"""The files in a run's folder of checkpoints: writing them, pruning them, and going back to an earlier one."""

import logging
import os
import re
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import Any

import torch

from callbacks import atomic
from callbacks.best_score import Score, best_score
from lit_models import ModelError
from lit_models.loading.checkpoints import read_checkpoint

log = logging.getLogger(__name__)


def _steps(names: Iterable[str], kind: str, up_to: int) -> list[int]:
    """Return each N of the files `KIND-N.ckpt`, in order. Those past `up_to` are left from before a rewind."""
    matches = (re.fullmatch(rf"{kind}-(\d+)\.ckpt", name) for name in names)
    steps = (int(match[1]) for match in matches if match)
    return sorted(step for step in steps if step <= up_to)


def surplus_step_files(names: Iterable[str], step: int, keep: int) -> list[str]:
    """Name the `step-N.ckpt` files up to `step` that are older than the newest `keep`."""
    if keep <= 0:
        return []
    steps = _steps(names, "step", up_to=step)
    return [f"step-{older_step}.ckpt" for older_step in steps[:-keep]]


def _score_of_weights(path: Path) -> Score | None:
    """Return the score of the weights in a file, if they were the best so far."""
    try:
        checkpoint = read_checkpoint(path)
    except ModelError:
        return None
    best = best_score(checkpoint)
    if best is None or best.step != checkpoint.step:
        return None
    return best


def _former_folder(folder: Path) -> Path:
    """Return where a folder's former best checkpoints are."""
    return Path(f"{os.path.abspath(folder)}-former")


def _former_path(folder: Path, name: str) -> Path:
    return _former_folder(folder) / f"{name}.ckpt"


class CheckpointFiles:
    """One folder of checkpoints. Only rank 0 uses it.

    It holds `last`, `best` and `step-N`. A folder beside it, whose name ends in `-former`, holds the checkpoints that
    were once the best: `best-N` is one that a rewind to a step file would need, and `abandoned-N` is one that a
    rewind has gone back behind.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, name: str) -> Path:
        return self.folder / f"{name}.ckpt"

    def _names(self) -> list[str]:
        return [path.name for path in self.folder.glob("*.ckpt")]

    def write(self, checkpoint: dict[str, Any], is_numbered: bool, is_best: bool) -> None:
        """Write `last.ckpt`, and its copies. Step 0 is only ever the best: a run that stops there starts anew."""
        has_trained = checkpoint["global_step"] > 0
        names = ["last"] if has_trained else []
        if is_numbered and has_trained:
            names.insert(0, f"step-{checkpoint['global_step']}")
        if is_best:
            names.append("best")  # It comes after the last: a kill between them is mended from last.ckpt on resume.
        first_path = self.path(names[0])
        with atomic.replacing(first_path) as file:
            torch.save(checkpoint, file)
        for name in names[1:]:
            atomic.copy_file(first_path, self.path(name))

    def keep_former_best(self, best_step: int, step: int) -> None:
        """Before `step` becomes the best, copy `best.ckpt` if a rewind to a step file would need it."""
        steps = _steps(self._names(), "step", up_to=step - 1)
        has_later_step_file = any(kept_step > best_step for kept_step in steps)
        if has_later_step_file and best_step not in steps and self.path("best").exists():
            atomic.copy_file(self.path("best"), _former_path(self.folder, f"best-{best_step}"))

    def prune(self, step: int, keep: int, best_step: int | None) -> None:
        """Delete all but the newest `keep` step files, and the former bests that none of those needs."""
        for name in surplus_step_files(self._names(), step, keep):
            atomic.remove(self.folder / name)
        steps = _steps(self._names(), "step", up_to=step)
        if not steps:
            return
        former_names = [path.name for path in _former_folder(self.folder).glob("*.ckpt")]
        former_bests = _steps(former_names, "best", up_to=steps[0])
        if best_step is None or best_step > steps[0]:
            former_bests = former_bests[:-1]  # The oldest step file needs the latest of them.
        for former_step in former_bests:
            atomic.remove(_former_path(self.folder, f"best-{former_step}"))

    def move_earlier_run_aside(self) -> None:
        """Make room for a new run in a folder that another has used."""
        if not self.path("last").exists():
            if not self.path("best").exists():
                return
            score = _score_of_weights(self.path("best"))
            if score is not None and score.step == 0:  # No training went into it.
                atomic.remove(self.path("best"))
                return
        candidates = (self.folder / f"earlier-{number}" for number in count(1))
        aside = next(folder for folder in candidates if not folder.exists())
        try:
            aside.mkdir()
            for name in self._names():
                if re.fullmatch(r"(best|last|step-\d+)\.ckpt", name):
                    (self.folder / name).rename(aside / name)
        except OSError as error:
            raise atomic.save_error(aside, error) from error
        log.warning("A new run begins. The checkpoints that were in %s are now in %s.", self.folder, aside)

    def _abandon_best(self, score: Score) -> None:
        """Remove `best.ckpt` from the run, and keep its weights under another name."""
        kept_path = self.path(f"step-{score.step}")
        if not score.is_same(_score_of_weights(kept_path)):
            kept_path = _former_path(self.folder, f"abandoned-{score.step}")
            atomic.copy_file(self.path("best"), kept_path)
        atomic.remove(self.path("best"))
        log.info(
            "The best checkpoint so far, of step %d, is not part of this run any more. It is in %s.",
            score.step,
            kept_path,
        )

    def _restore_best(self, source: Path, step: int, recorded: Score | None) -> Score | None:
        """Make `best.ckpt` the checkpoint with the `recorded` score, if that can be found. Return the file's score."""
        current = _score_of_weights(self.path("best"))
        if current is not None:
            if current.is_same(recorded):
                return current
            is_same_folder = source.parent.resolve() == self.folder.resolve()
            if is_same_folder and current.step == step:
                return current  # `source` was written just before the validation that made these weights the best.
            is_earlier_best = is_same_folder and recorded is not None and current.step < recorded.step
            if not is_earlier_best:
                self._abandon_best(current)
                current = None
        if recorded is None:
            return None
        candidates = [
            source,
            source.with_name("best.ckpt"),
            source.with_name(f"step-{recorded.step}.ckpt"),
            _former_path(source.parent, f"best-{recorded.step}"),
            _former_path(source.parent, f"abandoned-{recorded.step}"),
        ]
        for candidate in candidates:
            if recorded.is_same(_score_of_weights(candidate)):
                atomic.copy_file(candidate, self.path("best"))
                return recorded
        log.warning(
            "The best checkpoint, of step %d, is not beside %s. The best is chosen anew from here.",
            recorded.step,
            source,
        )
        return current

    def continue_from(self, source: Path, step: int, recorded: Score | None) -> Score | None:
        """Make `last.ckpt` and `best.ckpt` what they were when `source` was written. Return the best score.

        Args:
            source: The checkpoint that the run continues from.
            step: Its step.
            recorded: The best score that it knows of.
        """
        if source.resolve() != self.path("last").resolve():
            atomic.copy_file(source, self.path("last"))
        return self._restore_best(source, step, recorded)
