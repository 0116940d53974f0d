"""The commands `fit` and `tune` as functions, for a script or a notebook."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lit_models.defaults.base import flag_value
from lit_runner import console
from lit_runner.cli import CommandLine
from lit_runner.runs.record import RunRecord
from lit_runner.studies.fit import fit_run
from lit_runner.studies.space import read_space
from lit_runner.studies.tune import tune_run


def _command_line(command: str, config: str | Path, options: Mapping[str, Any] | None) -> CommandLine:
    console.quieten_libraries()
    args = ["--config", str(config)]
    for name, value in (options or {}).items():
        text = value if isinstance(value, Path) else flag_value(value)
        args.append(f"--{name}={text}")
    return CommandLine(command, args)


@console.attached()
def fit(config: str | Path, options: Mapping[str, Any] | None = None) -> RunRecord:
    """Train a model as the `fit` command does, with any folds and seeds. The same call continues a stopped run.

    Args:
        config: The name of a task or another bundled config, or the path of a YAML file.
        options: The command's flags without their dashes, as in `{"data.train": "tickets.csv", "folds": 5}`. By
            default the config is used as it is.

    Returns:
        The run's record, with the same fields as its `run.json`.
    """
    command_line = _command_line("fit", config, options)
    values = command_line.config
    return fit_run(
        command_line.run_config, command_line.run_dir, ckpt_path=values.ckpt_path, overwrite=values.overwrite
    )


@console.attached()
def tune(
    config: str | Path, options: Mapping[str, Any] | None = None, space: Mapping[str, Any] | None = None
) -> RunRecord:
    """Search for better settings as the `tune` command does, and train a model with the best.

    Args:
        config: The name of a task or another bundled config, or the path of a YAML file.
        options: The command's flags without their dashes, as in `{"data.train": "tickets.csv", "trials": 12}`. By
            default the config is used as it is.
        space: The options to search and the values to try, as in `{"data.global_batch_size": [16, 32]}`. It is laid
            out like the file of `--space`. By default the task's own options and values are searched.

    Returns:
        The final run's record, with the same fields as its `run.json`. Its `tuning` has the trials.
    """
    return tune_as_given(_command_line("tune", config, options), space)


def tune_as_given(command_line: CommandLine, space: Mapping[str, Any] | None = None) -> RunRecord:
    """Run the search that a command line describes. `space` takes the place of its `--space`."""
    values = command_line.config
    if space is None and values.space is not None:
        space = read_space(values.space)
    return tune_run(
        command_line.run_config,
        command_line.run_dir,
        trials=values.trials,
        minutes=values.minutes,
        written_space=space,
        overwrite=values.overwrite,
    )
