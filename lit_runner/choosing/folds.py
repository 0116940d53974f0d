"""Whether a run can be cross-validated, and whether it is by default."""

from contextlib import suppress

from datamodules import DataError
from lit_models import TextModule
from lit_models.defaults.base import Chosen
from lit_runner.errors import UsageError
from lit_runner.loggers.wandb import sweep_trial
from lit_runner.run_config import RunParts

_FOLD_COUNTS = (5, 4, 3)
"""The default is the first of these for which there are enough groups, or times."""
_FEWEST_ROWS = 10
# A user who gives one of these has a run that validates as it goes in mind.
_VALIDATION_OPTIONS = (
    "data.val_fraction",
    "val_every_n_steps",
    "trainer.check_val_every_n_epoch",
    "trainer.val_check_interval",
    "checkpoint.monitor",
)
# With any value but null, false or 0, these cannot be honoured by folds and a final run on all rows.
_CONFLICTING_OPTIONS = (
    "data.val_fraction",
    "data.fold",
    "data.max_val_examples",
    "checkpoint.patience",
    "checkpoint.include_start",
    "trainer.max_time",
    "trainer.overfit_batches",
    "trainer.fast_dev_run",
)


def _obstacle(parts: RunParts) -> str | None:
    """Return why the run cannot be cross-validated, with the way out, or None if it can."""
    data = parts.datamodule
    settings = parts.settings.flat
    if not data.labels.by_row or not parts.model.spec.predicts_every_batch:
        return "--folds needs a task with a label for each row. To see how much a score varies, give --seeds."
    if "data.fold" not in settings or "data.val_fraction" not in settings:
        return f"--folds needs the options fold and val_fraction. Have {type(data).__name__} pass on its **kwargs."
    if not type(parts.model).validation_step.__module__.startswith("lit_models."):
        return f"--folds cannot pool the results of {type(parts.model).__name__}'s own validation_step. Leave it out."
    if type(parts.model).example_scorer is TextModule.example_scorer:
        return f"--folds needs a score for each row. Give {type(parts.model).__name__} an example_scorer."
    if data.sources.has("val"):
        source = data.sources.describe("val")
        return f"--folds validates on the training rows, but {source} is there to validate on. Leave out one of them."

    conflicts = [f"--{name}" for name in _CONFLICTING_OPTIONS if settings.get(name)]
    if settings["trainer.limit_val_batches"] is not None:
        conflicts.append("--trainer.limit_val_batches")
    if "Plateau" in (settings.get("lr_scheduler") or ""):
        conflicts.append(f"--lr_scheduler {settings['lr_scheduler']}")
    callbacks = parts.trainer_options.callbacks or []
    for callback in callbacks if isinstance(callbacks, list) else [callbacks]:
        if getattr(callback, "monitor", None):
            conflicts.append(type(callback).__name__)
    if conflicts:
        return (
            f"--folds cannot go with {conflicts[0]}: each run trains to its end, and is then scored on its whole fold. "
            "Leave out one of them."
        )
    return None


def require_possible(parts: RunParts) -> None:
    """Raise if the user has asked for folds that the run cannot have."""
    obstacle = _obstacle(parts) if parts.run_config.values.folds else None
    if obstacle:
        raise UsageError(obstacle)


def _asks_for_one_run(parts: RunParts) -> bool:
    settings = parts.settings.flat
    given = parts.run_config.given
    # A config that a run has written gives every option, most of them with Lightning's default of null or 1.
    has_value = [name for name in _VALIDATION_OPTIONS if name in given and settings.get(name) not in (None, 1)]
    return bool(has_value) or sweep_trial() is not None


def choose_folds(parts: RunParts) -> Chosen:
    """Choose folds for a run with few rows, where a hold-out would give a rough score and cost the model its rows."""
    defaults = parts.model.spec.defaults
    if defaults is None or not defaults.rows_for_folds or parts.run_config.values.folds is not None:
        return Chosen()
    if _asks_for_one_run(parts) or _obstacle(parts):
        return Chosen()
    _, data = parts.build_modules({})
    for total in _FOLD_COUNTS:
        with suppress(DataError):  # Too few groups give fewer folds. The real reading explains any other mistake.
            if not data.entries.has_fewer_rows("train", defaults.rows_for_folds):
                break
            if len(data.entries.fold_numbers(total)) < _FEWEST_ROWS:
                break
            reason = (
                f"--folds {total}: with under {defaults.rows_for_folds:,} rows, cross-validation gives a surer score. "
                f"--folds 0 is about {total} times as fast"
            )
            return Chosen({"folds": total}, [reason])
    return Chosen()
