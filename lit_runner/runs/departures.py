"""Tells the user when a command other than `fit` has other settings or rows than the checkpoint's run."""

import logging
import re
from collections.abc import Collection

from datamodules import TextDataModule
from lit_models.loading.checkpoint_content import Checkpoint
from lit_runner.errors import UsageError
from lit_runner.runs.settings import BASE_MODEL_SETTINGS, Change, Settings

log = logging.getLogger(__name__)

_INPUT_SETTING = re.compile(r"data\.(max_\w+_length|pair_column|\w+_lang)")


def check_departures(checkpoint: Checkpoint, settings: Settings, flags: Collection[str]) -> None:
    """Refuse a flag that names another model than the checkpoint's, and warn of settings that change its inputs.

    `flags` names the options that this command line has.
    """
    needs_its_base = bool(checkpoint.module.backbone["lora_rank"])
    for change in settings.changes_since(checkpoint.run.settings):
        if change.name in BASE_MODEL_SETTINGS and change.name in flags and not needs_its_base:
            raise UsageError(
                f"--{change.name} names one model, and the run's checkpoint is another. Leave it out to use the "
                "checkpoint, or give a new --run_dir to use that model."
            )
        if _INPUT_SETTING.fullmatch(change.name):
            log.warning("The checkpoint was trained with other settings: this changes %s.", change)


def _is_overruled(change: Change, checkpoint: Checkpoint) -> bool:
    """Return whether a change has no effect, because the checkpoint's own value holds."""
    if change.name == "model.mask_heads":
        return change.new is None or (not change.new and not change.old)
    return change.name in BASE_MODEL_SETTINGS and not checkpoint.module.backbone["lora_rank"]


def describe_departures(checkpoint: Checkpoint, settings: Settings) -> list[str]:
    """Return in words the settings that bear on an evaluation's results, and differ from the checkpoint's."""
    descriptions = []
    for change in settings.changes_since(checkpoint.run.settings):
        if change.name == "data.part" and change.new is not None:  # It selects, and changes nothing.
            descriptions.append(f"--data.part {change.new}")
        elif change.bears_on_results and not _is_overruled(change, checkpoint):
            descriptions.append(str(change))
    return descriptions


def warn_of_another_hold_out(checkpoint: Checkpoint, data: TextDataModule) -> None:
    """Warn if the held-out rows are not the run's. They change with the training file and with `val_fraction`."""
    saved = checkpoint.data_state(type(data))
    if saved and data.hold_out.is_active and saved["val"] != data.splits["val"].summary.fingerprint:
        log.warning("These are not the rows that the run held out, so their scores differ from the run's.")
