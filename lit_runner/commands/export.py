"""`export`: turn a checkpoint into a model folder or a SageMaker archive."""

import logging
import math
from functools import partial
from pathlib import Path
from typing import Any, Literal

from jsonargparse import Namespace

from datamodules import DataError, TextDataModule
from datamodules.sources.remote import fetch, is_url
from datamodules.tokens.cache import default_cache_dir
from lit_models import TextModule
from lit_models.loading.checkpoint_content import Checkpoint
from lit_models.loading.checkpoints import held_open, read_checkpoint
from lit_models.loading.head_mask import HeadMask
from lit_runner import bar, console, next_command
from lit_runner.commands.parser import CommandParser, import_own_module
from lit_runner.deploy.check import Check
from lit_runner.deploy.engine_export import EngineExport, require_installed
from lit_runner.deploy.export import export, fill_plain, is_archive, require_replaceable
from lit_runner.deploy.model_card import model_card
from lit_runner.errors import UsageError
from lit_runner.runs import outputs
from lit_runner.runs.departures import warn_of_another_hold_out
from lit_runner.runs.folder import BEST, MODEL, RunFolder, is_run_folder
from lit_runner.runs.record import RunRecord
from lit_runner.runs.stored_data import stored_data, stored_data_class

log = logging.getLogger(__name__)

_ENGINE_OPTIONS = ("quantize", "max_loss", "data", "check_examples")


def _build_parser(command: str) -> CommandParser:
    parser = CommandParser(command, "Write a model that needs neither lit-text nor the hub.")
    parser.add_argument(
        "checkpoint", help="The checkpoint to export, as a file or a URL. A run folder stands for its best checkpoint."
    )
    parser.add_argument(
        "folder",
        help="The folder to write. An earlier export there is replaced. A name that ends in `.tar.gz` gives an "
        "archive for SageMaker.",
    )
    parser.add_argument(
        "--pretrained",
        default=None,
        help="The base model of a LoRA checkpoint, if it has moved. By default it is where it was in training.",
    )
    parser.add_argument(
        "--module",
        default=None,
        help="The name of a Python module to import first. It is needed only for a model of a task that you "
        "have written yourself.",
    )
    parser.add_argument(
        "--generation",
        type=dict[str, Any] | None,
        default=None,
        help="Generation settings for the exported model, written as for `--model.generation`. By default it "
        "has those of the run.",
    )
    parser.add_argument(
        "--mask_heads",
        type=HeadMask | None,
        default=None,
        help="The attention heads to switch off in the exported model, written as for `--model.mask_heads`. By "
        "default it has the run's mask.",
    )
    parser.add_argument(
        "--format",
        type=Literal["onnx", "ctranslate2"] | None,
        default=None,
        help="Export for a faster engine: `onnx` for an encoder, or `ctranslate2` for T5 and BART. By default "
        "the folder is one for `transformers`.",
    )
    parser.add_argument(
        "--quantize",
        type=Literal["int8"] | None,
        default=None,
        help="`int8` stores the weights as 8-bit integers. The model is then smaller and faster, and may be "
        "less accurate. It needs `--format`. By default the weights are in float32.",
    )
    parser.add_argument(
        "--max_loss",
        type=float,
        default=1.0,
        help="With `--format`, refuse an export that loses more than this many points of any score. A point is "
        "0.01 of a score such as accuracy, 1 of BLEU, or one percent of an error such as RMSE.",
    )
    parser.add_argument(
        "--data",
        type=str | None,
        default=None,
        help="With `--format`, the labelled rows on which the export is compared with the original. By default "
        "they are the run's validation data.",
    )
    parser.add_argument(
        "--check_examples",
        type=int,
        default=1000,
        help="With `--format`, compare the export with the original on at most this many rows.",
    )
    return parser


def _parse_options(command: str, args: list[str]) -> Namespace:
    parser = _build_parser(command)
    options = parser.parse_args(args)
    if options.format:
        require_installed(options.format)
    else:
        for name in _ENGINE_OPTIONS:
            if options[name] != parser.get_default(name):
                raise UsageError(f"--{name} needs --format onnx or --format ctranslate2.")
    if math.isnan(options.max_loss) or options.max_loss < 0 or options.check_examples < 1:
        raise UsageError("--max_loss must be at least 0, and --check_examples at least 1.")
    if is_url(options.folder):
        raise UsageError("export writes to this machine. Give a local name, and upload the result.")
    return options


def _data_for_check(checkpoint: Checkpoint, options: Namespace) -> TextDataModule:
    """Build the data module as the checkpoint's run had it, with `--data` as its validation source."""
    data_class = stored_data_class(checkpoint)
    if data_class is None:
        raise UsageError(
            "The export cannot be checked: no fit command wrote this checkpoint, or --module lacks its data module."
        )
    changes = {"max_val_examples": options.check_examples}
    if options.data:
        changes["val"] = options.data
    return stored_data(data_class, checkpoint, changes)


def _build_check(module: TextModule, checkpoint: Checkpoint, options: Namespace) -> Check | None:
    """Return the check of an engine on `--data`, or else on the run's validation data if that is still there."""
    trained_format = module.input_format
    has_no_validation_rows = bool(checkpoint.run.settings.get("folds")) and not options.data
    try:
        data = _data_for_check(checkpoint, options)
        data.hold_out.is_left_to_folds = has_no_validation_rows
        data.prepare(module, "fit" if has_no_validation_rows else "validate")
    except (DataError, UsageError) as error:
        if options.data:
            raise
        if options.quantize and options.max_loss < math.inf:
            raise UsageError(
                "int8 can change a model badly, and there is no data to check it on. Give labelled rows as --data, "
                "or --max_loss .inf to go without the check."
            ) from None
        if isinstance(error, DataError):
            log.warning("The export is not checked, since there is no data for it (%s) Give a file as --data.", error)
        else:
            log.warning("%s", error)
        return None
    finally:
        module.input_format = trained_format  # Preparing the data has given the module that data's format.
    if has_no_validation_rows:
        log.info("The model has trained on all rows, so the export is scored against the original's predictions.")
        data.splits.validate_on_training_rows()
    else:
        warn_of_another_hold_out(checkpoint, data)
    return Check(module, data, cross_validated=checkpoint.module.scores if has_no_validation_rows else None)


def _run_of_best_checkpoint(checkpoint_path: Path) -> Path | None:
    """Return the folder of the run whose best checkpoint this is, or None if it is any other checkpoint."""
    run_path = checkpoint_path.parent.parent
    return run_path if checkpoint_path == run_path / BEST else None


def _record_if_finished(run_path: Path | None) -> RunRecord | None:
    if run_path is None or not is_run_folder(run_path):
        return None
    record = RunFolder(run_path).read_record()
    if record is None or not record.finished:
        return None
    return record


def _changed_options(checkpoint: Checkpoint, record: RunRecord | None, options: Namespace) -> dict[str, Any]:
    """Return the module's options that take the place of the checkpoint's."""
    changes: dict[str, Any] = {}
    if options.pretrained:
        changes["pretrained"] = options.pretrained
    if record is not None:
        # These may have changed since the best step. The run's own model folder has the changed ones too.
        changes |= record.answering_options
    if options.generation is not None:
        if "generation" not in checkpoint.options and "num_beams" not in checkpoint.options:
            raise UsageError("--generation is for a model that generates text.")
        changes["generation"] = options.generation
    if options.mask_heads is not None:
        changes["mask_heads"] = options.mask_heads
    return changes


def _changes_answers(options: Namespace) -> bool:
    """Return whether the export is asked to answer otherwise than the run's own model."""
    return options.generation is not None or options.mask_heads is not None


def _check_target(options: Namespace, checkpoint: Checkpoint, run_path: Path | None) -> None:
    """Refuse a target that would do harm. `run_path` is the run whose best checkpoint this is, if any."""
    path = Path(options.folder).expanduser()
    target = path.resolve()
    base = Path(checkpoint.module.backbone["pretrained"])
    if base.exists() and base.resolve().is_relative_to(target):
        raise UsageError(
            f"{options.folder} is the base that this checkpoint was trained from. Export to another folder."
        )
    require_replaceable(target)
    is_runs_model_folder = run_path is not None and target == (run_path / MODEL).resolve()
    is_plain_export = not _changes_answers(options) and not options.format
    if not (is_runs_model_folder and is_plain_export):
        # A source passes over a model folder inside it, so only an archive could become data.
        inputs = outputs.inputs_of(checkpoint.run.settings) if is_archive(target) else []
        outputs.require_no_harm(path, "FOLDER", inputs)
    outputs.require_writable(target)


def _export(options: Namespace, held_path: Path, run_path: Path | None) -> None:
    checkpoint = read_checkpoint(held_path)
    record = _record_if_finished(run_path)
    changes = _changed_options(checkpoint, record, options)
    _check_target(options, checkpoint, run_path)
    import_own_module(options.module)
    module = TextModule.load_from_checkpoint(held_path, **changes)
    target = Path(options.folder).expanduser()
    if module.backbone.lora_rank and Path(module.backbone.pretrained).resolve().is_relative_to(target.resolve()):
        raise UsageError(f"{options.folder} is the base that this LoRA checkpoint needs. Export to another folder.")

    # The run's test scores do not hold for other generation settings, or other heads.
    record_for_card = None if _changes_answers(options) else record
    if options.format:
        check = _build_check(module, checkpoint, options)
        column_names = (checkpoint.data_state() or {}).get("column_names", {})
        engine = EngineExport(module, options.format, bool(options.quantize), check, options.max_loss, column_names)
        fill_folder = partial(engine.fill, model_card(module, checkpoint, record_for_card))
    else:
        fill_folder = partial(fill_plain, module, model_card(module, checkpoint, record_for_card))
    with bar.status("Exporting"):
        export(fill_folder, target)
    console.say(f"Wrote the model of step {checkpoint.step:,} to {options.folder}")
    if not is_archive(target):
        module_args = ["--module", options.module] if options.module else []
        next_command.suggest("answer HTTP requests with it", ["serve", options.folder, *module_args])


def run(command: str, args: list[str]) -> None:
    options = _parse_options(command, args)
    if is_url(options.checkpoint):
        path = fetch(options.checkpoint, default_cache_dir())
    else:
        path = Path(options.checkpoint).expanduser()
    if path.is_dir():
        path /= BEST
    with held_open(path) as held_path:
        _export(options, held_path, run_path=_run_of_best_checkpoint(path))
