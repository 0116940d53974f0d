"""`validate`, `test` and `predict`: use a run's best checkpoint, and add to the run's results."""

import logging
import os
import zipfile
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer

from callbacks import PredictionWriter, Samples, Specialization, WrongLabelWriter, atomic
from datamodules import DataError
from datamodules.state import training_fingerprint
from datamodules.tokens.overlap import TrainingInputs
from lit_models.loading.checkpoints import held_open, read_checkpoint
from lit_models.loading.engine_files import engine_files
from lit_runner import console, session
from lit_runner.cli import TextCLI
from lit_runner.deploy.engine_predict import predict_with_engine
from lit_runner.errors import UsageError
from lit_runner.hardware.ranks import Ranks, started
from lit_runner.loggers.jsonl import JsonlLogger
from lit_runner.runs import outputs, resume
from lit_runner.runs.evaluations import EvaluationRecord, Evaluations
from lit_runner.runs.folder import (
    BEST,
    LAST,
    METRICS,
    MODEL,
    PREDICTIONS,
    SAMPLES,
    TEST_PREDICTIONS,
    TRAINING_INPUTS,
    RunFolder,
    is_run_folder,
)
from lit_runner.runs.settings import Settings

log = logging.getLogger(__name__)

_SPLITS = ("train", "val", "test", "predict")


@dataclass
class _Files:
    """The files that the command writes, and the first one's name for messages."""

    predictions: Path
    shown: str
    wrong_labels: Path | None


def _name_files(cli: TextCLI, folder: RunFolder) -> _Files:
    name = PREDICTIONS if cli.command == "predict" else TEST_PREDICTIONS
    given = cli.config.get("output")
    wrong_labels = cli.config.get("wrong_labels")
    if wrong_labels and not cli.model.spec.doubts_labels:
        raise UsageError("--wrong_labels needs a task with classes for whole texts. The report lists the worst rows.")
    return _Files(
        predictions=outputs.path_of(given, "--output") if given else folder / name,
        shown=given or folder.shown(name),
        wrong_labels=outputs.path_of(wrong_labels, "--wrong_labels") if wrong_labels else None,
    )


def _inputs(cli: TextCLI, folder: RunFolder, checkpoint_path: Path | None) -> list[outputs.Input]:
    """List all that this command reads, and all that its run has read."""
    inputs = outputs.inputs_of(cli.settings.flat) + outputs.inputs_of(Settings(folder.read_settings()).flat)
    inputs += [outputs.Input("--config", str(path)) for path in cli.arguments.configs]
    if checkpoint_path is not None:
        inputs += outputs.inputs_of(read_checkpoint(checkpoint_path).run.first_settings)
        if cli.config.ckpt_path:
            inputs.append(outputs.Input("--ckpt_path", cli.config.ckpt_path))
    for split in _SPLITS:  # A source may bring a file from beside it, as line-aligned files do.
        sources = cli.datamodule.sources.given[split]
        if sources and all(os.path.isfile(source) or source.startswith("sample:") for source in sources):
            with suppress(DataError):
                shards = [shard for group in cli.datamodule.shard_groups(split) for shard in group]
                inputs += [outputs.Input(f"--data.{split}", str(shard.path)) for shard in shards]
    return inputs


def _check_files(cli: TextCLI, folder: RunFolder, files: _Files, checkpoint_path: Path | None) -> None:
    """Find out now what would do harm or fail, and not after all has been computed."""
    if cli.command != "predict":
        if resume.is_foreign_log(folder):
            raise UsageError(f"{folder.shown(METRICS)} is another program's. Choose another --run_dir.")
        outputs.require_writable(folder / METRICS)
    if cli.command == "validate":
        return
    inputs = _inputs(cli, folder, checkpoint_path)
    allowed = [PREDICTIONS]
    if files.predictions.parent.resolve() == folder.path.resolve():
        allowed.append(TEST_PREDICTIONS)
    outputs.check_file(files.predictions, "--output", inputs, allowed, folder)
    if files.wrong_labels is not None:
        are_both_shown = atomic.is_standard_output(files.wrong_labels) and atomic.is_standard_output(files.predictions)
        if are_both_shown or files.wrong_labels.resolve() == files.predictions.resolve():
            raise UsageError("--wrong_labels takes a local file, and another than the predictions'.")
        outputs.check_file(files.wrong_labels, "--wrong_labels", inputs, run=folder)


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


def _require_pretrained_is_meant(cli: TextCLI, folder: RunFolder) -> None:
    """Refuse to answer with the untrained base model where the command seems to ask for a trained one."""
    flags = cli.arguments.flags
    if "model.pretrained" in flags:
        return
    base = f"--model.pretrained {cli.model.backbone.pretrained}"
    if is_run_folder(folder.path):
        saved = (
            f"--model.pretrained {folder.shown(MODEL)} for its saved model, or " if (folder / MODEL).exists() else ""
        )
        raise UsageError(f"The run in {folder.name} has no checkpoint. Give {saved}{base} for the untrained one.")
    if "data.train" in flags and cli.command != "validate":
        raise UsageError(
            f"No run with these settings is in {folder.name}. Give the run's config.yaml as --config, "
            f"or {base} for the untrained model."
        )


def _require_trained_inputs(cli: TextCLI, trained: dict[str, Any]) -> None:
    """Refuse inputs of another kind than the model was trained on, unless a flag asks for them."""
    now = cli.model.input_format
    if trained.get("task") not in (None, cli.model.task):
        return
    if trained.get("pairs", now.get("pairs")) != now.get("pairs"):
        way_out = "pairs. Give" if trained["pairs"] else "single texts. Leave out"
        raise UsageError(f"The model was trained on {way_out} --data.pair_column.")
    for name in now.keys() & trained.keys():
        if name.endswith("_lang") and now[name] != trained[name] and f"data.{name}" not in cli.arguments.flags:
            raise UsageError(
                f"The model was trained with --data.{name} {trained[name]}, and the config has {now[name]}. "
                "Give the one that you mean as a flag."
            )


def _stored_inputs(run_path: Path) -> TrainingInputs | None:
    """Return the training inputs that a run folder has kept. Those of older releases have none."""
    try:
        return TrainingInputs.read(run_path / TRAINING_INPUTS)
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return None


def _prepare(cli: TextCLI, path: Path | None, trained: TrainingInputs | None) -> None:
    model = cli.model
    data = cli.datamodule
    data.training_inputs = trained
    if path is None:
        model.require_trained_head()
        data.prepare(model, cli.command)
        model.require_trained_head()  # The data may have named other classes.
        _require_trained_inputs(cli, model.backbone.input_format)
    else:
        checkpoint = read_checkpoint(path)
        model.adopt(checkpoint.stored)
        resume.check_departures(checkpoint, cli.settings, cli.arguments.flags)
        session.mark_later_files(cli, checkpoint.run.first_settings, _SPLITS[1:])
        if state := checkpoint.data_state(type(data)):
            data.load_state_dict(state)
        data.prepare(model, cli.command)
        _require_trained_inputs(cli, checkpoint.module.input_format)
        if cli.command == "validate":
            resume.warn_of_another_hold_out(checkpoint, data)
    for name, split in data.splits.items():
        for line in split.files[:3]:
            log.info("%s: %s", name, line)
    _ = model.model


def _settings_of_the_training(cli: TextCLI, folder: RunFolder) -> dict[str, Any]:
    """Return the settings that describe the training files, where no checkpoint has them.

    They are those of the folder's run. In a new folder they are what the configs give beside a training source.
    """
    stored = Settings(folder.read_settings()).flat
    if stored:
        return stored
    for_this_command = cli.arguments.flags | {f"data.{name}" for name in cli.arguments.for_new_files}
    return {name: value for name, value in cli.settings.flat.items() if name not in for_this_command}


def _open_checkpoint(cli: TextCLI, folder: RunFolder, closing: ExitStack) -> tuple[Path | None, TrainingInputs | None]:
    """Return the checkpoint, under a name that a live `fit` cannot replace, and the inputs that it was trained on."""
    path = _find_checkpoint(cli, folder)
    if path is None:
        session.mark_later_files(cli, _settings_of_the_training(cli, folder), _SPLITS[1:])
        base = Path(cli.model.backbone.pretrained)
        of_its_run = _stored_inputs(base.parent) if base.name == MODEL else None
        return None, of_its_run or TrainingInputs()
    held = closing.enter_context(held_open(path))
    checkpoint = read_checkpoint(held)
    log.info("Using step %s of %s", f"{checkpoint.step:,}", path)
    state = checkpoint.data_state(type(cli.datamodule))
    if cli.command == "predict" or not state:
        return held, TrainingInputs()
    for run_path in (folder.path, path.parent.parent):
        stored = _stored_inputs(run_path)
        if stored is not None and stored.fingerprint == training_fingerprint(state):
            return held, stored
    return held, None  # The data module then reads the training source.


def _predict_with_engine(cli: TextCLI, folder: RunFolder, files: _Files) -> None:
    if cli.command != "predict" or cli.config.ckpt_path:
        raise UsageError("--model.pretrained is an engine's folder, which takes only predict, with no --ckpt_path.")
    with folder.visited():
        _check_files(cli, folder, files, checkpoint_path=None)
        session.mark_later_files(cli, _settings_of_the_training(cli, folder), ["predict"])
        count = predict_with_engine(cli.model, cli.datamodule, files.predictions, cli.arguments.flags)
        _record(folder, session.describe_evaluation(cli, "predict", checkpoint_path=None), files)
        folder.publish()
    console.say(f"Wrote {count:,} predictions to {files.shown}")


def _is_in(path: Path, folder: RunFolder, name: str) -> bool:
    return path.resolve() == (folder / name).resolve()


def _record(folder: RunFolder, evaluation: EvaluationRecord, files: _Files) -> None:
    """Add a record to the run folder. Predictions that go elsewhere leave the folder as it is."""
    is_written_here = any(_is_in(files.predictions, folder, name) for name in (PREDICTIONS, TEST_PREDICTIONS))
    if evaluation.command == "validate":
        Evaluations(folder).add(evaluation)
    elif evaluation.command == "test" or is_written_here:
        Evaluations(folder).add(evaluation, files.predictions)


def _score(cli: TextCLI, trainer: Trainer, folder: RunFolder, path: Path | None, evaluation: EvaluationRecord) -> None:
    """Validate or test. The samples and pictures get the evaluation's name, and so replace none of the `fit`."""
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(callback, Samples | Specialization):
            callback.test_name = evaluation.name
    about = {"command": cli.command, "weights": evaluation.weights, "data": evaluation.data}
    trainer.loggers = [JsonlLogger(folder / METRICS, about=about), *trainer.loggers]
    evaluate = trainer.validate if cli.command == "validate" else trainer.test
    (scores,) = evaluate(cli.model, datamodule=cli.datamodule, ckpt_path=path, weights_only=True, verbose=False)
    evaluation.scores = {name: value for name, value in scores.items() if name != "step"}
    evaluation.verdict = None if cli.model.verdict is None else asdict(cli.model.verdict)
    metric = cli.checkpoint.monitor or cli.model.monitor
    console.say(console.scores(scores))
    console.support(cli.model.verdict, metric.replace("eval_", "test_", 1) if cli.command == "test" else metric)


def _make_room(folder: RunFolder, evaluation: EvaluationRecord, files: _Files) -> None:
    if evaluation.command != "predict":
        folder.add_to_list(METRICS)
    if evaluation.command != "validate" and _is_in(files.predictions, folder, TEST_PREDICTIONS):
        Evaluations(folder).keep_test_predictions(evaluation)


def _evaluate(cli: TextCLI, trainer: Trainer, folder: RunFolder, files: _Files, ranks: Ranks) -> None:
    with ExitStack() as closing:
        ranks.first(lambda: closing.enter_context(folder.visited()))
        path, trained = ranks.first(lambda: _open_checkpoint(cli, folder, closing))
        ranks.first(lambda: _check_files(cli, folder, files, path))
        read_settings = cli.datamodule.read_settings
        read_settings.later_files = ranks.first(lambda: read_settings.later_files)
        own_path = path and ranks.share_file(path)
        ranks.each(lambda: _prepare(cli, own_path, trained))
        evaluation = ranks.first(lambda: session.describe_evaluation(cli, cli.command, path))
        ranks.first(lambda: _make_room(folder, evaluation, files))
        if cli.command == "predict":
            options: dict[str, Any] = {"ckpt_path": own_path, "weights_only": True, "return_predictions": False}
            trainer.predict(cli.model, datamodule=cli.datamodule, **options)
        else:
            _score(cli, trainer, folder, own_path, evaluation)
        ranks.first(lambda: _record(folder, evaluation, files))
        ranks.first(folder.publish)


def run(command: str, args: list[str]) -> None:
    cli = TextCLI(command, args)
    folder = session.find_run_folder(cli)
    files = _name_files(cli, folder)
    with outputs.messages_aside_for(files.predictions, files.wrong_labels):
        if engine_files(Path(cli.model.backbone.pretrained)):
            _predict_with_engine(cli, folder, files)
            return
        writer = PredictionWriter(files.predictions)
        doubts = None if files.wrong_labels is None else WrongLabelWriter(files.wrong_labels)
        callbacks: list[Callback] = [writer] if doubts is None else [writer, doubts]
        if command == "test" and not session.has_callback(cli, Samples):
            callbacks.append(Samples(dirpath=folder / SAMPLES))
        trainer = session.build_trainer(cli, folder, callbacks)
        with started(trainer, cli.model, cli.datamodule.cache_dir / "received") as ranks:
            _evaluate(cli, trainer, folder, files, ranks)
        if command != "validate":
            console.say(f"Wrote {writer.count:,} predictions to {files.shown}")
        if doubts is not None:
            console.say(f"Wrote {doubts.count:,} rows whose label is likely wrong to {doubts.path}")
