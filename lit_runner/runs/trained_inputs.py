"""Reads which inputs a model was trained on. Their hashes are in its run folder, and never in its model folder."""

import zipfile
from pathlib import Path
from typing import IO

from datamodules import DataError
from datamodules.state import training_fingerprint
from datamodules.tokens.overlap import TrainingInputs
from lit_models import ModelError, TextModule
from lit_models.loading.checkpoint_content import Checkpoint
from lit_models.loading.checkpoints import read_checkpoint
from lit_runner.runs.folder import BEST, MODEL, TRAINING_INPUTS
from lit_runner.runs.stored_data import stored_data, stored_data_class

MAY_COUNT_TRAINED_ROWS = "so the scores may count rows that it was trained on."
"""Is in the warning that a run keeps if it does not know the rows of its base model."""


def read(file: Path | IO[bytes]) -> TrainingInputs | None:
    """Return the content of a run's file of hashes, or None if that is missing or damaged."""
    try:
        return TrainingInputs.read(file)
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return None


def of_run(run_path: Path) -> TrainingInputs | None:
    """Return the training inputs that a run folder has stored. Those of older releases have none."""
    return read(run_path / TRAINING_INPUTS)


def _read_training_rows(checkpoint: Checkpoint, path: Path, training_file: str | None) -> TrainingInputs | None:
    """Read the training source as the run of the checkpoint at `path` did. Return None if it has other rows now."""
    data_class = stored_data_class(checkpoint)
    data_state = checkpoint.data_state()
    if data_class is None or not data_state:
        return None
    data = stored_data(data_class, checkpoint, {"train": training_file} if training_file else {})
    if not data.labels.by_row:
        return None
    data.hold_out.is_left_to_folds = bool(checkpoint.run.settings.get("folds"))
    data.connect(TextModule.load_from_checkpoint(path), "validate")
    inputs = data.entries.training_inputs()
    return inputs if inputs.fingerprint == training_fingerprint(data_state) else None


def recover(
    checkpoint_path: Path, training_file: str | None = None, descendants: tuple[Path, ...] = ()
) -> TrainingInputs | None:
    """Find the inputs of a run that has kept no hashes, by reading its data again. Return None if that has changed.

    Args:
        checkpoint_path: The run's best checkpoint.
        training_file: Its training source, if that has moved.
        descendants: The checkpoints through which this one was reached. A folder that was used twice may make a circle.
    """
    if not checkpoint_path.is_file() or checkpoint_path in descendants:
        return None
    try:
        checkpoint = read_checkpoint(checkpoint_path)
        inputs = _read_training_rows(checkpoint, checkpoint_path, training_file)
    except (DataError, ModelError):
        return None
    if inputs is None or checkpoint.options.get("from_scratch"):
        return inputs
    base_folder = Path(checkpoint.module.backbone["pretrained"])
    return inputs.with_base(_of_model_folder(base_folder, may_read=True, descendants=(*descendants, checkpoint_path)))


def _of_model_folder(given: Path, may_read: bool, descendants: tuple[Path, ...] = ()) -> TrainingInputs:
    for folder in (given.resolve(), given):  # A link may lead to a run's model, or from a run to another disk.
        if folder.name != MODEL:
            continue
        inputs = of_run(folder.parent)
        if inputs is None and may_read:
            inputs = recover(folder.parent / BEST, descendants=descendants)
        if inputs is not None:
            return inputs
    return TrainingInputs()


def _was_trained_for_this_task(module: TextModule) -> bool:
    return module.backbone.input_format.get("task") == module.spec.name


def of_pretrained(module: TextModule) -> TrainingInputs:
    """Return the training inputs of a base model that is a run's `model/`. Any other's are unknown, and so empty."""
    if module.backbone.from_scratch:
        return TrainingInputs()
    return _of_model_folder(Path(module.backbone.pretrained), may_read=_was_trained_for_this_task(module))


def before_run(module: TextModule, checkpoint_path: Path | None) -> TrainingInputs:
    """Return the inputs that a run's weights had been trained on when it began.

    A run that goes on from a checkpoint has its own copy, since its base may have been moved or trained anew.
    """
    stored = of_run(checkpoint_path.parent.parent) if checkpoint_path else None
    if stored is not None and len(stored.base_hashes):
        return TrainingInputs(hashes=stored.base_hashes, has_groups=stored.has_groups)
    return of_pretrained(module)


def unknown_base_warning(module: TextModule, base_inputs: TrainingInputs) -> str | None:
    """Return a warning if the base model was trained for this task by lit-text, on rows that cannot be found out."""
    if not base_inputs.is_empty or not _was_trained_for_this_task(module):
        return None
    return (
        f"{module.backbone.pretrained} has no run folder's {TRAINING_INPUTS} beside it, {MAY_COUNT_TRAINED_ROWS} "
        "Start from the model/ in its run folder, or give --data.test with new rows."
    )
