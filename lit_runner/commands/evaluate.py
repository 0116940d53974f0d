"""`validate`, `test` and `predict`: use a run's best checkpoint, and add to the run's results."""

from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path

from lightning import Callback, Trainer

from callbacks import PredictionWriter, Reasons, Samples, Specialization, WrongLabelWriter
from callbacks.doubted_labels import DoubtingWriter
from callbacks.reasons import require_explains
from callbacks.record_files import is_workbook
from lit_models.loading.checkpoints import map_checkpoints
from lit_models.loading.engine_files import engine_files
from lit_runner import console, next_command, session, stopping
from lit_runner.choosing import settle
from lit_runner.cli import TextCLI
from lit_runner.commands.cross_validation import fold_predictions_for, show_cross_validation
from lit_runner.commands.evaluation_outputs import (
    OutputFiles,
    check_output_files,
    check_row_count,
    choose_output_files,
    describe_wrong_labels,
)
from lit_runner.commands.evaluation_weights import (
    Weights,
    load_data_and_model,
    mark_later_files_without_checkpoint,
    open_weights,
)
from lit_runner.deploy.engine_predict import predict_with_engine
from lit_runner.errors import UsageError
from lit_runner.hardware.ranks import Ranks, started
from lit_runner.loggers.jsonl import JsonlLogger
from lit_runner.runs import outputs
from lit_runner.runs.evaluations import EvaluationRecord, Evaluations
from lit_runner.runs.folder import (
    METRICS,
    PREDICTIONS,
    SAMPLES,
    TEST_PREDICTIONS,
    RunFolder,
    is_run_folder,
)


def _prepare_folder(folder: RunFolder, evaluation: EvaluationRecord, files: OutputFiles) -> None:
    """Register the metrics log as one of the run's files, and copy any test predictions that will be replaced."""
    if evaluation.command != "predict":
        folder.add_to_list(METRICS)
    if evaluation.command != "validate" and files.predictions_go_to(folder / TEST_PREDICTIONS):
        Evaluations(folder).keep_test_predictions(evaluation)


def _store_record(folder: RunFolder, evaluation: EvaluationRecord, files: OutputFiles) -> None:
    """Store the evaluation in the run folder. A `predict` that writes elsewhere leaves the folder as it is."""
    if evaluation.command == "validate":
        Evaluations(folder).add(evaluation)
        return
    writes_to_folder = any(files.predictions_go_to(folder / name) for name in (PREDICTIONS, TEST_PREDICTIONS))
    if evaluation.command == "test" or writes_to_folder:
        Evaluations(folder).add(evaluation, files.predictions)


def _score(
    cli: TextCLI, trainer: Trainer, folder: RunFolder, checkpoint_path: Path | None, evaluation: EvaluationRecord
) -> None:
    """Validate or test, put the scores into the record, and print them."""
    # The samples and pictures get the evaluation's name, so that they replace none of those from the `fit`.
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(callback, Samples | Specialization):
            callback.test_name = evaluation.name
    about = {"command": cli.command, "weights": evaluation.weights, "data": evaluation.data}
    trainer.loggers = [JsonlLogger(folder / METRICS, about=about), *trainer.loggers]

    evaluate = trainer.validate if cli.command == "validate" else trainer.test
    (scores,) = evaluate(
        cli.model, datamodule=cli.datamodule, ckpt_path=checkpoint_path, weights_only=True, verbose=False
    )
    verdict = cli.model.verdict
    evaluation.scores = {name: value for name, value in scores.items() if name != "step"}
    evaluation.verdict = None if verdict is None else asdict(verdict)

    metric = cli.checkpoint.monitor or cli.model.monitor
    if cli.command == "test":
        metric = metric.replace("eval_", "test_", 1)
    console.say(console.scores(scores))
    console.support(verdict, metric)


def _give_fold_predictions(cli: TextCLI, trainer: Trainer, folder: RunFolder, weights: Weights) -> None:
    """Tell the writer of a workbook where the folds' predictions are, now that the weights are known."""
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(callback, DoubtingWriter):
            callback.fold_predictions = fold_predictions_for(cli, folder, weights)


def _evaluate(cli: TextCLI, trainer: Trainer, folder: RunFolder, files: OutputFiles, ranks: Ranks) -> int | None:
    """Run the command on all ranks. If folds have the answer, return how many wrong labels they have found.

    Only rank 0 touches the run folder: `ranks.first` runs a function there, and gives every rank its result.
    """
    with ExitStack() as cleanup:
        ranks.first(lambda: cleanup.enter_context(folder.visited()))
        weights = ranks.first(lambda: open_weights(cli, folder, cleanup))
        ranks.first(lambda: check_output_files(cli, folder, files, weights.checkpoint_path))
        # Only rank 0 has worked out which files were given after training. Broadcast that.
        later_files = ranks.first(lambda: cli.datamodule.read_settings.later_files)
        ranks.each(lambda: settle.settle_as_stored(cli, weights.settings))
        if cli.command == "validate" and weights.settings.get("folds") and not cli.datamodule.sources.has("val"):
            return ranks.first(lambda: show_cross_validation(cli, folder, weights, files.wrong_labels))
        session.attach_modules(cli, trainer)
        cli.datamodule.read_settings.later_files = later_files
        # A rank on another machine has its own copy of the checkpoint.
        local_checkpoint = None if weights.checkpoint_path is None else ranks.share_file(weights.checkpoint_path)
        ranks.each(lambda: load_data_and_model(cli, replace(weights, checkpoint_path=local_checkpoint)))
        ranks.first(lambda: check_row_count(cli, files))

        evaluation = ranks.first(lambda: session.describe_evaluation(cli, cli.command, weights.checkpoint_path))
        ranks.first(lambda: _prepare_folder(folder, evaluation, files))
        if cli.command == "predict":
            ranks.first(lambda: _give_fold_predictions(cli, trainer, folder, weights))
            trainer.predict(
                cli.model,
                datamodule=cli.datamodule,
                ckpt_path=local_checkpoint,
                weights_only=True,
                return_predictions=False,
            )
        else:
            _score(cli, trainer, folder, local_checkpoint, evaluation)
        ranks.first(lambda: _store_record(folder, evaluation, files))
        ranks.first(folder.publish)
    return None


def _run_with_trainer(cli: TextCLI, folder: RunFolder, files: OutputFiles) -> None:
    prediction_writer = PredictionWriter(files.predictions)
    if cli.command == "predict" and is_workbook(files.predictions) and cli.model.spec.finds_label_errors:
        prediction_writer = DoubtingWriter(files.predictions)
    callbacks: list[Callback] = [prediction_writer]
    if cli.config.get("explain"):
        callbacks.insert(0, Reasons())
    wrong_label_writer = None
    if files.wrong_labels is not None:
        wrong_label_writer = WrongLabelWriter(files.wrong_labels)
        callbacks.append(wrong_label_writer)
    if cli.command == "test" and not session.has_callback(cli, Samples):
        callbacks.append(Samples(dirpath=folder / SAMPLES))

    trainer = session.build_trainer(cli, folder, callbacks)
    map_checkpoints(trainer)
    with started(trainer, cli.model, cli.datamodule.cache_dir / "received") as ranks:
        found_by_folds = _evaluate(cli, trainer, folder, files, ranks)

    if cli.command != "validate":
        console.say(f"Wrote {prediction_writer.count:,} predictions to {files.predictions_name}")
    if wrong_label_writer is not None:
        count = found_by_folds or wrong_label_writer.count
        console.say(describe_wrong_labels(wrong_label_writer.path, count))


def _run_with_engine(cli: TextCLI, folder: RunFolder, files: OutputFiles) -> None:
    """Predict with a folder that was exported for ONNX Runtime or CTranslate2."""
    if cli.command != "predict" or cli.config.ckpt_path:
        raise UsageError("--model.pretrained is an engine's folder, which takes only predict, with no --ckpt_path.")
    with folder.visited():
        check_output_files(cli, folder, files, checkpoint_path=None)
        settle.settle_as_stored(cli, settle.values_without_checkpoint(cli))
        mark_later_files_without_checkpoint(cli, folder)
        count = predict_with_engine(
            cli.model, cli.datamodule, files.predictions, cli.arguments.flags, cli.config.explain
        )
        evaluation = session.describe_evaluation(cli, "predict", checkpoint_path=None)
        _store_record(folder, evaluation, files)
        folder.publish()
    console.say(f"Wrote {count:,} predictions to {files.predictions_name}")


def _run_command(cli: TextCLI) -> None:
    if cli.config.get("explain"):
        require_explains(cli.model)
    folder = session.open_run_folder(cli, cli.run_dir, trains=False)
    files = choose_output_files(cli, folder)
    with outputs.messages_aside_for(files.predictions, files.wrong_labels):
        if engine_files(Path(cli.model.backbone.pretrained)):
            _run_with_engine(cli, folder, files)
        else:
            _run_with_trainer(cli, folder, files)
    if cli.command == "test" and is_run_folder(folder.path):
        next_command.suggest("add this test and its mistakes to the report", ["report", folder.name])


def run(command: str, args: list[str]) -> None:
    with stopping.for_run(stopping.Restart()):
        _run_command(TextCLI(command, args))
