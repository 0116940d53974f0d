"""Builds the data module of a checkpoint's run again, for a command that takes no config."""

from collections.abc import Mapping
from typing import Any

from datamodules import TextDataModule
from datamodules.tokens.overlap import TrainingInputs
from lit_models.loading.checkpoint_content import Checkpoint
from lit_runner.runs.class_options import option_classes


def stored_data_class(checkpoint: Checkpoint) -> type[TextDataModule] | None:
    """Return the class of the run's data module. It is None if no `fit` command ran, or the class is not imported."""
    class_name = checkpoint.run.settings.get("data")
    matches = [cls for section, cls in option_classes() if section == "data" and cls.__name__ == class_name]
    return matches[-1] if matches else None


def stored_data(data_class: type[TextDataModule], checkpoint: Checkpoint, changes: Mapping[str, Any]) -> TextDataModule:
    """Build the data module with the run's options and `changes`. It marks no row as seen in training."""
    settings = checkpoint.run.settings
    arguments = {name.removeprefix("data."): value for name, value in settings.items() if name.startswith("data.")}
    arguments["static_shapes"] = False
    arguments["seed"] = settings["seed_everything"]
    arguments |= changes
    if "val" in changes and "val_target" in arguments:  # It went with the run's own validation source.
        arguments["val_target"] = None

    data = data_class(**arguments)
    data_state = checkpoint.data_state() or {}
    data.read_settings.column_names = data_state.get("column_names", {})
    data.read_settings.column_count = data_state.get("column_count")
    data.training_inputs = TrainingInputs()
    if "val" in changes:
        inherited = [name for name in data.file_options if name not in changes and arguments.get(name) is not None]
        data.read_settings.later_files["val"] = frozenset(inherited)
    return data
