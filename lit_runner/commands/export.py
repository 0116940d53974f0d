"""`export`: turn a checkpoint into a model folder or a SageMaker archive."""

import logging
from functools import partial
from pathlib import Path
from typing import Any, Literal

from datamodules import DataError, TextDataModule
from datamodules.sources.remote import fetch, is_url
from datamodules.tokens.cache import default_cache_dir
from lit_models import TextModule
from lit_models.loading.checkpoints import read_checkpoint
from lit_runner import console
from lit_runner.commands.parser import CommandParser, import_own_module
from lit_runner.deploy.check import Check
from lit_runner.deploy.engine_export import EngineExport, require_installed
from lit_runner.deploy.export import export, fill_plain, require_replaceable
from lit_runner.deploy.model_card import model_card
from lit_runner.errors import UsageError
from lit_runner.runs.folder import BEST, RunFolder
from lit_runner.runs.resume import RUN_KEY, warn_of_another_hold_out
from lit_runner.runs.settings import option_classes

log = logging.getLogger(__name__)

_OF_ENGINES = {"quantize": None, "max_loss": 1.0, "data": None, "check_examples": 1000}


def _data_state(checkpoint: dict[str, Any]) -> dict[str, Any]:
    return next((each for each in checkpoint.values() if isinstance(each, dict) and "column_names" in each), {})


def _data_module(checkpoint: dict[str, Any], options: Any) -> TextDataModule:
    """As the checkpoint's run had it, with `--data` for its validation source."""
    settings = checkpoint.get(RUN_KEY, {}).get("settings", {})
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
    data.column_names = _data_state(checkpoint).get("column_names", {})
    return data


def _check(module: TextModule, checkpoint: dict[str, Any], options: Any) -> Check | None:
    """On `--data`, or else on the validation data of the checkpoint's run, if that is still there."""
    trained = module.input_format
    try:
        (data := _data_module(checkpoint, options)).prepare(module, "validate")
    except (DataError, UsageError) as error:
        if options.data:
            raise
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


def run(command: str, args: list[str]) -> None:
    options = _parse(command, args)
    if is_url(options.folder):
        raise UsageError("export writes to this machine. Give a local name, and upload the result.")
    target = Path(options.folder).expanduser().resolve()
    require_replaceable(target)
    given = options.checkpoint
    path = fetch(given, default_cache_dir()) if is_url(given) else Path(given).expanduser()
    changes: dict[str, Any] = {"pretrained": options.pretrained} if options.pretrained else {}
    finished = None
    if path.is_dir():
        # As its own model folder has them: these may have changed since the best step.
        if (record := RunFolder(path).read_record()) and record.finished:
            finished = record
            changes |= {
                name: value for name, value in record.finished.items() if value and name not in ("step", "test")
            }
        path /= BEST
    checkpoint = read_checkpoint(path)
    import_own_module(options.module)
    if options.generation is not None:
        if "generation" not in checkpoint["hyper_parameters"] and "num_beams" not in checkpoint["hyper_parameters"]:
            raise UsageError("--generation is for a model that generates text.")
        changes, finished = changes | {"generation": options.generation}, None  # Its test was of other settings.
    module = TextModule.load_from_checkpoint(path, **changes)
    if module.backbone.lora_rank and Path(module.backbone.pretrained).resolve().is_relative_to(target):
        raise UsageError(f"{options.folder} is the base that this LoRA checkpoint needs. Export to another folder.")
    fill = partial(fill_plain, module)
    if options.format:
        check = _check(module, checkpoint, options)
        columns = _data_state(checkpoint).get("column_names", {})
        fill = partial(
            EngineExport(module, options.format, bool(options.quantize), check, options.max_loss, columns).fill
        )
    export(partial(fill, model_card(module, checkpoint, finished)), target)
    console.say(f"Wrote step {checkpoint['global_step']:,} to {options.folder}")
