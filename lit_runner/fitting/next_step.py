"""Suggests the command to type after a `fit`."""

from datamodules.mixed_splits import parts_of
from lit_runner import next_command, sagemaker
from lit_runner.bundled import task_names
from lit_runner.run_config import RunParts
from lit_runner.runs.folder import CONFIG, MODEL, RunFolder


def _predict_args(parts: RunParts, folder: RunFolder) -> list[str] | None:
    """Return the arguments of a `predict` with the run's model, or None if it has learned from documents alone."""
    with_labels = {name: part for name, part in parts_of(parts.datamodule).items() if part.labels.by_row}
    if not with_labels:
        return None
    part_name, part = next(iter(with_labels.items()))
    args = ["predict", "--config", folder.shown(CONFIG)]
    if part_name:
        args += ["--data.part", part_name]
    args += ["--data.predict", "FILE"]
    is_from_a_table = "input" in part.read_settings.column_names
    if is_from_a_table:
        args += ["--output", next_command.unused_name("predictions", ".xlsx"), "--data.keep_columns", "all"]
    return args


def suggest_after_fit(parts: RunParts, folder: RunFolder) -> None:
    """Print the command that most people want next. A trial keeps no model, and nobody types in a SageMaker job."""
    if parts.trainer_options.fast_dev_run or sagemaker.is_job(args=[]):
        return
    task = parts.model.spec.name
    is_of_a_sample = parts.settings.flat.get("data.train") == f"sample:{task}" and task in task_names()
    predict_args = _predict_args(parts, folder)
    if is_of_a_sample:
        next_command.suggest(
            "train on a FILE of your own, since this run has used a bundled sample",
            ["fit", "--config", task, "--data.train", "FILE"],
        )
    elif predict_args is not None:
        next_command.suggest("predict for the rows of a FILE", predict_args)
    else:
        next_command.suggest(
            "fine-tune this model for a TASK, on a FILE with labels",
            ["fit", "--config", "TASK", "--model.pretrained", folder.shown(MODEL), "--data.train", "FILE"],
        )
