"""`validate`, `test` and `predict`: use a run's best checkpoint without changing the run."""

import logging
import os
from contextlib import ExitStack
from pathlib import Path

from callbacks import PredictionWriter, Samples, WrongLabelWriter
from datamodules.sources.remote import is_url
from lit_models.loading.checkpoints import read_checkpoint
from lit_models.loading.engine_files import engine_files
from lit_runner import console, session
from lit_runner.cli import TextCLI
from lit_runner.deploy.engine_predict import predict_with_engine
from lit_runner.errors import UsageError
from lit_runner.hardware.ranks import started
from lit_runner.loggers.jsonl import JsonlLogger
from lit_runner.runs import resume
from lit_runner.runs.folder import BEST, LAST, LATER_TEST, METRICS, PREDICTIONS, SAMPLES, TEST_PREDICTIONS, RunFolder

log = logging.getLogger(__name__)


def _find_checkpoint(cli: TextCLI, folder: RunFolder) -> Path | None:
    if cli.config.ckpt_path:
        return resume.checkpoint_file(cli.config.ckpt_path, folder, cli.datamodule.cache_dir)
    if (folder / BEST).exists():
        return (folder / BEST).absolute()
    if (folder / LAST).exists():
        log.warning("%s has no best checkpoint yet, so its last one is used.", folder.name)
        return (folder / LAST).absolute()
    weights = (
        "random weights" if cli.model.backbone.from_scratch else f"the pretrained model {cli.model.backbone.pretrained}"
    )
    log.warning("%s holds no checkpoint, so this uses %s.", folder.name, weights)
    return None


def _require_writable(cli: TextCLI, path: Path) -> None:
    """Find out now, and not after all has been computed."""
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Give --output a file.")
    if any(
        shard.path and shard.path.resolve() == path.resolve()
        for group in cli.datamodule.shard_groups(cli.command.replace("validate", "val"))
        for shard in group
    ):
        raise UsageError(
            f"{path} is also the input, and would be replaced. Write elsewhere with --output, or copy the input."
        )
    nearest = next(parent for parent in path.absolute().parents if parent.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise UsageError(f"Cannot write {path}: {nearest} is not a folder that you may write to.")


def _prepare(cli: TextCLI, path: Path | None) -> None:
    model, data = cli.model, cli.datamodule
    if path is not None:
        checkpoint = read_checkpoint(path)
        model.adopt(checkpoint)
        resume.warn_of_departures(checkpoint, cli.settings)
        if state := checkpoint.get(type(data).__qualname__):
            data.load_state_dict(state)
        log.info("Using step %s of %s", f"{checkpoint['global_step']:,}", path)
    else:
        model.require_trained_head()
    data.prepare(model, cli.command)
    if path is None:
        model.require_trained_head()  # The data may have named other classes.
    elif cli.command == "validate":
        resume.warn_of_another_hold_out(checkpoint, data)
    for name, split in data.splits.items():
        for line in split.files[:3]:
            log.info("%s: %s", name, line)
    _ = model.model


def _wrong_label_writer(cli: TextCLI, predictions: Path) -> list[WrongLabelWriter]:
    if not (given := cli.config.get("wrong_labels")):
        return []
    if not cli.model.spec.doubts_labels:
        raise UsageError("--wrong_labels needs a task with classes for whole texts. The report lists the worst rows.")
    if is_url(given) or Path(given).expanduser().resolve() == predictions.resolve():
        raise UsageError("--wrong_labels takes a local file, and another than the predictions'.")
    _require_writable(cli, Path(given).expanduser())
    return [WrongLabelWriter(Path(given).expanduser())]


def run(command: str, args: list[str]) -> None:
    cli = TextCLI(command, args)
    folder = session.find_run_folder(cli)
    name, given = PREDICTIONS if command == "predict" else TEST_PREDICTIONS, cli.config.get("output")
    if given and is_url(given):
        raise UsageError(
            "--output takes a local file. Without it, the predictions go to the run folder, which may be a URL."
        )
    writer = PredictionWriter(Path(given).expanduser() if given else folder / name)
    if engine_files(Path(cli.model.backbone.pretrained)):
        if command != "predict" or cli.config.ckpt_path:
            raise UsageError("--model.pretrained is an engine's folder, which takes only predict, with no --ckpt_path.")
        with folder.visited():
            _require_writable(cli, writer.path)
            count = predict_with_engine(cli.model, cli.datamodule, writer.path)
            folder.publish()
        console.say(f"Wrote {count:,} predictions to {given or folder.shown(name)}")
        return
    doubts = _wrong_label_writer(cli, writer.path)
    # The report is of the best checkpoint.
    is_analysed = command == "test" and not (cli.config.ckpt_path or session.has_callback(cli, Samples))
    trainer = session.build_trainer(
        cli, folder, [writer, *doubts, *[Samples(dirpath=folder / SAMPLES, test_name=LATER_TEST)] * is_analysed]
    )
    with started(trainer, cli.model, cli.datamodule.cache_dir / "received") as ranks, ExitStack() as closing:
        ranks.first(lambda: closing.enter_context(folder.visited()))
        path = ranks.first(lambda: _find_checkpoint(cli, folder))
        ranks.first(lambda: _require_writable(cli, folder / METRICS if command == "validate" else writer.path))
        path = path and ranks.share_file(path)
        ranks.each(lambda: _prepare(cli, path))
        if command == "predict":
            trainer.predict(
                cli.model, datamodule=cli.datamodule, ckpt_path=path, weights_only=True, return_predictions=False
            )
        else:
            trainer.loggers = [JsonlLogger(folder / METRICS), *trainer.loggers]
            evaluate = trainer.validate if command == "validate" else trainer.test
            for scores in evaluate(
                cli.model, datamodule=cli.datamodule, ckpt_path=path, weights_only=True, verbose=False
            ):
                console.say(console.scores(scores))
                metric = cli.checkpoint.monitor or cli.model.monitor
                console.support(cli.model.verdict, metric.replace("eval_", "test_", command == "test"))
        ranks.first(folder.publish)
        if command != "validate":
            console.say(f"Wrote {writer.count:,} predictions to {given or folder.shown(name)}")
        for each in doubts:
            console.say(f"Wrote {each.count:,} rows whose label is likely wrong to {each.path}")
