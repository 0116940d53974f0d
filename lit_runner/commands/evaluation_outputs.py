"""The files that `validate`, `test` and `predict` write, and the checks that writing them does no harm."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from callbacks import atomic
from callbacks.record_files import is_workbook, require_room, require_written_format
from datamodules import DataError, TextDataModule
from lit_models.loading.checkpoints import read_checkpoint
from lit_runner.cli import TextCLI
from lit_runner.errors import UsageError
from lit_runner.runs import outputs
from lit_runner.runs.folder import METRICS, PREDICTIONS, TEST_PREDICTIONS, RunFolder
from lit_runner.runs.settings import Settings


@dataclass(frozen=True)
class OutputFiles:
    """The files that one command writes.

    Attributes:
        predictions: The file for the predictions. `validate` writes none.
        predictions_name: That file's name in messages. In a remote run folder it is a URL.
        wrong_labels: The file that `--wrong_labels` names, if any.
    """

    predictions: Path
    predictions_name: str
    wrong_labels: Path | None

    def predictions_go_to(self, path: Path) -> bool:
        """Return whether the predictions are written to this file, under any of its names."""
        return self.predictions.resolve() == path.resolve()


def choose_output_files(cli: TextCLI, folder: RunFolder) -> OutputFiles:
    """Return the files that the options name. By default the predictions go into the run folder."""
    wrong_labels = cli.config.get("wrong_labels")
    if wrong_labels and not cli.model.spec.finds_label_errors:
        raise UsageError("--wrong_labels needs a task with classes for whole texts. The report lists the worst rows.")
    output = cli.config.get("output")
    default_name = PREDICTIONS if cli.command == "predict" else TEST_PREDICTIONS
    files = OutputFiles(
        predictions=outputs.path_of(output, "--output") if output else folder / default_name,
        predictions_name=output or folder.shown(default_name),
        wrong_labels=outputs.path_of(wrong_labels, "--wrong_labels") if wrong_labels else None,
    )
    require_written_format(files.predictions)
    if files.wrong_labels is not None:
        require_written_format(files.wrong_labels)
    return files


def check_row_count(cli: TextCLI, files: OutputFiles) -> None:
    """Raise if the loaded data has more rows than one of the files can hold."""
    data = cli.datamodule
    split = "val" if cli.command == "validate" else cli.command
    require_room(files.predictions, len(data.splits[split].examples))
    if files.wrong_labels is not None and is_workbook(files.wrong_labels):
        require_room(files.wrong_labels, data.labels.source_summary(data.entries.source_split(split)).rows)


def describe_wrong_labels(path: Path, count: int) -> str:
    """Say what the file of `--wrong_labels` holds."""
    if not is_workbook(path):
        return f"Wrote {count:,} rows whose label is likely wrong to {path}"
    return (
        f"Wrote all rows to {path}, with a mark on {count:,} whose label is likely wrong. "
        "Correct them in your own column of labels, and train on that file."
    )


def _files_behind_sources(data: TextDataModule) -> list[outputs.Input]:
    """Return the files that are read for sources which name single files.

    Such a source may bring another file from beside it, as line-aligned files do.
    """
    inputs = []
    for split in ("train", "val", "test", "predict"):
        sources = data.sources.given[split]
        are_single_files = all(os.path.isfile(source) or source.startswith("sample:") for source in sources)
        if not sources or not are_single_files:
            continue
        with suppress(DataError):  # If the command needs this split, loading it will report the error.
            for shards in data.shard_groups(split):
                inputs += [outputs.Input(f"--data.{split}", str(shard.path)) for shard in shards]
    return inputs


def _all_inputs(cli: TextCLI, folder: RunFolder, checkpoint_path: Path | None) -> list[outputs.Input]:
    """Return all that this command reads, and all that its run has read."""
    inputs = outputs.inputs_of(cli.settings.flat)
    inputs += outputs.inputs_of(Settings(folder.read_settings()).flat)
    inputs += [outputs.Input("--config", str(path)) for path in cli.arguments.configs]
    if checkpoint_path is not None:
        inputs += outputs.inputs_of(read_checkpoint(checkpoint_path).run.first_settings)
        if cli.config.ckpt_path:
            inputs.append(outputs.Input("--ckpt_path", cli.config.ckpt_path))
    return inputs + _files_behind_sources(cli.datamodule)


def check_output_files(cli: TextCLI, folder: RunFolder, files: OutputFiles, checkpoint_path: Path | None) -> None:
    """Raise if writing a file would do harm or fail, so that the user learns it before anything is computed."""
    if cli.command != "predict":
        if folder.has_foreign_metrics():
            raise UsageError(f"{folder.shown(METRICS)} is another program's. Choose another --run_dir.")
        outputs.require_writable(folder / METRICS)
    if cli.command == "validate":
        if files.wrong_labels is not None:
            outputs.check_file(
                files.wrong_labels, "--wrong_labels", _all_inputs(cli, folder, checkpoint_path), run=folder
            )
        return

    inputs = _all_inputs(cli, folder, checkpoint_path)
    replaceable_names = [PREDICTIONS]
    # Only in the command's own run folder are the earlier test's predictions copied before they are replaced.
    if files.predictions.parent.resolve() == folder.path.resolve():
        replaceable_names.append(TEST_PREDICTIONS)
    outputs.check_file(files.predictions, "--output", inputs, allowed=replaceable_names, run=folder)
    if files.wrong_labels is None:
        return

    are_both_printed = atomic.is_standard_output(files.wrong_labels) and atomic.is_standard_output(files.predictions)
    if are_both_printed or files.predictions_go_to(files.wrong_labels):
        raise UsageError("--wrong_labels and the predictions would go to the same place. Give each a file of its own.")
    outputs.check_file(files.wrong_labels, "--wrong_labels", inputs, run=folder)
