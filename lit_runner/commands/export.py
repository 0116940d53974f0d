"""`export`: turn a checkpoint into a model folder or a SageMaker archive."""

import logging
import math
from functools import partial
from pathlib import Path
from typing import Any, Literal

from datamodules import DataError, TextDataModule
from datamodules.sources.remote import fetch, is_url
from datamodules.tokens.cache import default_cache_dir
from datamodules.tokens.overlap import TrainingInputs
from lit_models import TextModule
from lit_models.loading.checkpoint_content import Checkpoint
from lit_models.loading.checkpoints import held_open, read_checkpoint
from lit_runner import console
from lit_runner.commands.parser import CommandParser, import_own_module
from lit_runner.deploy.check import Check
from lit_runner.deploy.engine_export import EngineExport, require_installed
from lit_runner.deploy.export import export, fill_plain, is_archive, require_replaceable
from lit_runner.deploy.model_card import model_card
from lit_runner.errors import UsageError
from lit_runner.runs import outputs
from lit_runner.runs.folder import BEST, MODEL, RunFolder, RunRecord, is_run_folder
from lit_runner.runs.resume import warn_of_another_hold_out
from lit_runner.runs.settings import option_classes

log = logging.getLogger(__name__)

_OF_ENGINES = {"quantize": None, "max_loss": 1.0, "data": None, "check_examples": 1000}


def _data_state(checkpoint: Checkpoint) -> dict[str, Any]:
    return checkpoint.data_state() or {}


def _data_module(checkpoint: Checkpoint, options: Any) -> TextDataModule:
    """As the checkpoint's run had it, with `--data` for its validation source."""
    settings = checkpoint.run.settings
    kinds = [cls for section, cls in option_classes() if section == "data" and cls.__name__ == settings.get("data")]
    if not kinds:
        raise UsageError(
            "The export cannot be checked: no fit command wrote this checkpoint, or --module lacks its data module."
        )
    given = {name.removeprefix("data."): value for name, value in settings.items() if name.startswith("data.")}
    given |= {"max_val_examples": options.check_examples, "static_shapes": False, "seed": settings["seed_everything"]}
    if options.data:
        given |= {"val": options.data} | dict.fromkeys(given.keys() & {"val_target"})
    data = kinds[-1](**given)
    data.read_settings.column_names = _data_state(checkpoint).get("column_names", {})
    data.read_settings.column_count = _data_state(checkpoint).get("column_count")
    data.training_inputs = TrainingInputs()  # The check compares two models on the same rows, whichever they are.
    if options.data:
        inherited = frozenset(name for name in data.file_options if given.get(name) is not None)
        data.read_settings.later_files["val"] = inherited
    return data


def _check(module: TextModule, checkpoint: Checkpoint, options: Any) -> Check | None:
    """On `--data`, or else on the validation data of the checkpoint's run, if that is still there."""
    trained = module.input_format
    try:
        (data := _data_module(checkpoint, options)).prepare(module, "validate")
    except (DataError, UsageError) as error:
        if options.data:
            raise
        if options.quantize and options.max_loss < math.inf:
            raise UsageError(
                "int8 can change a model badly, and there is no data to check it on. Give labelled rows as --data, "
                "or --max_loss .inf to go without the check."
            ) from None
        missing = f"The export is not checked, since there is no data for it ({error}) Give a file as --data."
        log.warning("%s", missing if isinstance(error, DataError) else error)
        return None
    finally:
        module.take_input_format(trained)
    warn_of_another_hold_out(checkpoint, data)
    return Check(module, data)


def _parse(command: str, args: list[str]) -> Any:
    parser = CommandParser(command, "Write a model that needs neither lit-text nor the hub.")
    parser.add_argument("checkpoint", help="A checkpoint file or URL, or a run folder for its best one.")
    parser.add_argument("folder", help="The folder to write or replace. A name in .tar.gz gives SageMaker's archive.")
    parser.add_argument("--pretrained", default=None, help="Where a LoRA checkpoint's base is, if it has moved.")
    parser.add_argument("--module", default=None, help="The Python module of a task of your own, to import first.")
    parser.add_argument(
        "--generation", type=dict[str, Any] | None, default=None, help="In place of the run's --model.generation."
    )
    engines = Literal["onnx", "ctranslate2"] | None
    parser.add_argument(
        "--format", type=engines, default=None, help="A faster engine: for encoders, or for T5 and BART."
    )
    for name, kind, text in (
        ("quantize", Literal["int8"] | None, "With --format: smaller and faster, and perhaps worse."),
        ("max_loss", float, "Refuse an export that loses more points of a score. A point is 0.01, or 1 BLEU."),
        ("data", str | None, "Labelled rows to check on. By default the run's validation data."),
        ("check_examples", int, "The most rows to check on."),
    ):
        parser.add_argument(f"--{name}", type=kind, default=_OF_ENGINES[name], help=text)
    options = parser.parse_args(args)
    if options.format:
        require_installed(options.format)
    elif unused := [name for name, default in _OF_ENGINES.items() if options[name] != default]:
        raise UsageError(f"--{unused[0]} needs --format onnx or --format ctranslate2.")
    if not options.max_loss >= 0 or options.check_examples < 1:
        raise UsageError("--max_loss must be at least 0, and --check_examples at least 1.")
    return options


def _check_target(target: Path, given: str, checkpoint: Checkpoint, own_model: Path | None) -> None:
    """Refuse a target that would do harm. `own_model` is the run's model folder, if this export is the same model."""
    base = checkpoint.module.backbone["pretrained"]
    if Path(base).exists() and Path(base).resolve().is_relative_to(target):
        raise UsageError(f"{given} is the base that this checkpoint was trained from. Export to another folder.")
    require_replaceable(target)
    if own_model is None or own_model.resolve() != target:
        inputs = outputs.inputs_of(checkpoint.run.settings)
        # A source passes over a model folder inside it, so only an archive could become data.
        outputs.require_no_harm(Path(given).expanduser(), "FOLDER", inputs if is_archive(target) else [])
    outputs.require_writable(target)


def _finished_run(path: Path) -> RunRecord | None:
    """Return the record of the finished run whose best checkpoint this is."""
    run_path = path.parent.parent
    if path != run_path / BEST or not is_run_folder(run_path):
        return None
    record = RunFolder(run_path).read_record()
    return record if record and record.finished else None


def run(command: str, args: list[str]) -> None:
    options = _parse(command, args)
    if is_url(options.folder):
        raise UsageError("export writes to this machine. Give a local name, and upload the result.")
    given = options.checkpoint
    path = fetch(given, default_cache_dir()) if is_url(given) else Path(given).expanduser()
    if path.is_dir():
        path /= BEST
    with held_open(path) as held:
        _export(options, path, held)


def _export(options: Any, path: Path, held: Path) -> None:
    checkpoint = read_checkpoint(held)
    finished = _finished_run(path)
    changes: dict[str, Any] = {"pretrained": options.pretrained} if options.pretrained else {}
    if finished is not None:  # As the run's own model folder has them: they may have changed since the best step.
        changes |= finished.answering_options
    if options.generation is not None:
        if "generation" not in checkpoint.options and "num_beams" not in checkpoint.options:
            raise UsageError("--generation is for a model that generates text.")
        changes["generation"] = options.generation
        finished = None  # Its test was of other settings.
    target = Path(options.folder).expanduser().resolve()
    is_own_model = path == path.parent.parent / BEST and options.generation is None and not options.format
    _check_target(target, options.folder, checkpoint, path.parent.parent / MODEL if is_own_model else None)
    import_own_module(options.module)
    module = TextModule.load_from_checkpoint(held, **changes)
    if module.backbone.lora_rank and Path(module.backbone.pretrained).resolve().is_relative_to(target):
        raise UsageError(f"{options.folder} is the base that this LoRA checkpoint needs. Export to another folder.")
    fill = partial(fill_plain, module)
    if options.format:
        check = _check(module, checkpoint, options)
        columns = _data_state(checkpoint).get("column_names", {})
        engine = EngineExport(module, options.format, bool(options.quantize), check, options.max_loss, columns)
        fill = partial(engine.fill)
    export(partial(fill, model_card(module, checkpoint, finished)), Path(options.folder).expanduser())
    console.say(f"Wrote step {checkpoint.step:,} to {options.folder}")
