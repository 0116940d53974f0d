"""Settles the open options of a `fit`, once it is known whether the run is a new one."""

from pathlib import Path
from typing import Any

from lightning import Trainer

from lit_models.loading.checkpoints import read_checkpoint
from lit_runner import session
from lit_runner.choosing import settle
from lit_runner.hardware.ranks import Ranks
from lit_runner.run_config import RunParts
from lit_runner.runs.folder import RunFolder
from lit_runner.runs.resume import Start, require_same_study
from lit_runner.runs.settings import Settings


def _stored_settings(parts: RunParts, folder: RunFolder, start: Start, checkpoint_path: Path) -> dict[str, Any]:
    """Return the settings that a run goes on with. What `config.yaml` has under "chosen" may have been edited."""
    stored = settle.settings_of(read_checkpoint(checkpoint_path))
    if start.branches:
        return stored
    chosen = Settings(folder.read_settings()).chosen
    edited = {
        name: chosen[name] for name in settle.not_given(parts) if name in chosen and chosen[name] != stored.get(name)
    }
    if not edited:
        return stored
    checked = parts.run_config.with_changes(edited).settings().flat
    return stored | {name: checked[name] for name in edited}


def settle_run(
    parts: RunParts, trainer: Trainer, ranks: Ranks, folder: RunFolder, start: Start, checkpoint_path: Path | None
) -> list[str]:
    """Choose for a new run, and return notes on what was chosen. A run or a study that has begun keeps its settings."""
    notes = []
    if checkpoint_path is None and start.record.study_data:
        stored = ranks.first(lambda: Settings(folder.read_settings()).flat)
        ranks.each(lambda: settle.settle_as_stored(parts, stored))
        ranks.each(lambda: require_same_study(stored, parts.settings, start, folder))
    elif checkpoint_path is None:
        own_choice = ranks.each(lambda: settle.choose_anew(parts))  # Each node fills its own cache of tokens.
        chosen = ranks.first(lambda: own_choice)
        if settle.is_plain(parts) and settle.plain_values(parts):
            notes.append("The model, the rate and the length are all given, so this is a plain run.")
        ranks.each(lambda: settle.settle_new_run(parts, chosen))
        if start.record.tuning is None:  # A search has given its reasons already.
            start.record.reasons = chosen.reasons
        if chosen.reasons:
            notes.append(settle.describe(chosen.reasons))
    else:
        stored = ranks.first(lambda: _stored_settings(parts, folder, start, checkpoint_path))
        stored |= ranks.each(lambda: settle.missing_end(parts, stored))
        ranks.each(lambda: settle.settle_as_stored(parts, stored))
        if start.branches and start.record.reasons is None:
            start.record.reasons = []
    session.update_trainer(parts, trainer)
    return notes
