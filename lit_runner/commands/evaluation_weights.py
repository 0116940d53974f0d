"""Which weights `validate`, `test` and `predict` use, and reading the data as those weights were trained to."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from datamodules.part_formats import format_for
from datamodules.state import training_fingerprint
from datamodules.tokens.overlap import TrainingInputs
from lit_models.loading.checkpoints import held_open, read_checkpoint
from lit_runner import console, session
from lit_runner.choosing import settle
from lit_runner.cli import TextCLI
from lit_runner.errors import UsageError
from lit_runner.runs import departures, resume, trained_inputs
from lit_runner.runs.folder import BEST, LAST, MODEL, RunFolder, is_run_folder
from lit_runner.runs.settings import Settings

log = logging.getLogger(__name__)

_EVALUATED_SPLITS = ("val", "test", "predict")
_MAX_FILES_SHOWN = 3


@dataclass(frozen=True)
class Weights:
    """The weights that a command uses.

    Attributes:
        checkpoint_path: The checkpoint, under a name that a live `fit` cannot replace. None stands for
            `--model.pretrained`.
        training_inputs: The inputs that the weights were trained on. With None, the data module reads the training
            source to find them.
        settings: The values for the options that the command leaves open.
    """

    checkpoint_path: Path | None
    training_inputs: TrainingInputs | None
    settings: dict[str, Any]


def _require_pretrained_is_meant(cli: TextCLI, folder: RunFolder) -> None:
    """Refuse to answer with the untrained base model where the command seems to ask for a trained one."""
    flags = cli.arguments.flags
    if "model.pretrained" in flags:
        return
    base_model = (cli.config.chosen or {}).get("model.pretrained", cli.model.backbone.pretrained)
    base_flag = f"--model.pretrained {base_model}"
    if is_run_folder(folder.path):
        choices = f"{base_flag} for the untrained one"
        if (folder / MODEL).exists():
            choices = f"--model.pretrained {folder.shown(MODEL)} for its saved model, or {choices}"
        raise UsageError(f"The run in {folder.name} has no checkpoint. Give {choices}.")
    if "data.train" in flags and cli.command != "validate":
        raise UsageError(
            f"No run with these settings is in {folder.name}. Give the run's config.yaml as --config, "
            f"or {base_flag} for the untrained model."
        )


def _find_checkpoint(cli: TextCLI, folder: RunFolder) -> Path | None:
    if cli.config.ckpt_path:
        return resume.checkpoint_file(cli.config.ckpt_path, folder, cli.datamodule.cache_dir)
    if (folder / BEST).exists():
        return (folder / BEST).absolute()
    if (folder / LAST).exists():
        log.warning("%s has no best checkpoint yet, so its last one is used.", folder.name)
        return (folder / LAST).absolute()
    _require_pretrained_is_meant(cli, folder)
    backbone = cli.model.backbone
    weights = "random weights" if backbone.from_scratch else f"the pretrained model {backbone.pretrained}"
    log.warning("%s holds no checkpoint, so this uses %s.", folder.name, weights)
    return None


def mark_later_files_without_checkpoint(cli: TextCLI, folder: RunFolder) -> None:
    """Tell the data module which files came after the training, where no checkpoint has the training's settings.

    The folder's run has them. In a new folder they are what the configs give beside a training source.
    """
    training_settings = Settings(folder.read_settings()).flat
    if not training_settings:
        for_this_command = cli.arguments.flags | {f"data.{name}" for name in cli.arguments.for_new_files}
        training_settings = {name: value for name, value in cli.settings.flat.items() if name not in for_this_command}
    session.mark_later_files(cli, training_settings, _EVALUATED_SPLITS)


def open_weights(cli: TextCLI, folder: RunFolder, cleanup: ExitStack) -> Weights:
    """Choose the weights. A checkpoint is held open until `cleanup` closes."""
    path = _find_checkpoint(cli, folder)
    if path is None:
        mark_later_files_without_checkpoint(cli, folder)
        training_inputs = TrainingInputs() if cli.command == "predict" else trained_inputs.of_pretrained(cli.model)
        settings = settle.values_without_checkpoint(cli)
        return Weights(checkpoint_path=None, training_inputs=training_inputs, settings=settings)

    held_path = cleanup.enter_context(held_open(path))
    checkpoint = read_checkpoint(held_path)
    log.info("Using step %s of %s", f"{checkpoint.step:,}", console.from_here(str(path)))
    settings = {**cli.run_config.plain, **settle.settings_of(checkpoint)}
    if settings.get("data.val") != cli.settings.flat.get("data.val"):  # Another file is validated whole.
        settings.pop("data.max_val_examples", None)
    data_state = checkpoint.data_state(type(cli.datamodule))
    if cli.command == "predict" or not data_state:
        return Weights(held_path, training_inputs=TrainingInputs(), settings=settings)
    for run_path in (folder.path, path.parent.parent):
        stored_inputs = trained_inputs.of_run(run_path)
        if stored_inputs is not None and stored_inputs.fingerprint == training_fingerprint(data_state):
            return Weights(held_path, training_inputs=stored_inputs, settings=settings)
    return Weights(held_path, training_inputs=None, settings=settings)


def _require_inputs_as_trained(cli: TextCLI, trained_format: dict[str, Any]) -> None:
    """Refuse inputs of another kind than the model was trained on, unless a flag asks for them."""
    if trained_format.get("task") not in (None, cli.model.spec.name):
        return
    current_format = cli.model.input_format
    if trained_format.get("pairs") is False and current_format.get("pairs"):
        raise UsageError("The model was trained on single texts. Leave out --data.pair_column.")
    for name, language in current_format.items():
        if not name.endswith("_lang") or name not in trained_format:
            continue
        if language != trained_format[name] and f"data.{name}" not in cli.arguments.flags:
            raise UsageError(
                f"The model was trained with --data.{name} {trained_format[name]}, and the config has {language}. "
                "Give the one that you mean as a flag."
            )


def _prepare_for_pretrained(cli: TextCLI) -> None:
    model = cli.model
    model.require_trained_head()
    cli.datamodule.prepare(model, cli.command)
    model.require_trained_head()  # The data may have named other classes.
    _require_inputs_as_trained(cli, format_for(model.backbone.input_format, model.spec.name))


def _prepare_for_checkpoint(cli: TextCLI, checkpoint_path: Path) -> None:
    model = cli.model
    data = cli.datamodule
    checkpoint = read_checkpoint(checkpoint_path)
    model.adopt(checkpoint)
    departures.check_departures(checkpoint, cli.settings, cli.arguments.flags)
    session.mark_later_files(cli, checkpoint.run.first_settings, _EVALUATED_SPLITS)
    data_state = checkpoint.data_state(type(data))
    if data_state:
        data.load_state_dict(data_state)
    data.prepare(model, cli.command)
    _require_inputs_as_trained(cli, checkpoint.module.input_format)
    if cli.command == "validate":
        departures.warn_of_another_hold_out(checkpoint, data)


def load_data_and_model(cli: TextCLI, weights: Weights) -> None:
    """Load the data as the weights need it, and then build the model."""
    cli.datamodule.training_inputs = weights.training_inputs
    if weights.checkpoint_path is None:
        _prepare_for_pretrained(cli)
    else:
        _prepare_for_checkpoint(cli, weights.checkpoint_path)
    for split in cli.datamodule.splits.values():
        for description in split.files[:_MAX_FILES_SHOWN]:
            log.info("Read %s", console.from_here(description))
    session.load_weights(cli.model)
