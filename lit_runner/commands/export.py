"""`export`: turn a checkpoint into a model folder or a SageMaker archive."""

from pathlib import Path
from typing import Any

from datamodules.sources.remote import fetch, is_url
from datamodules.tokens.cache import default_cache_dir
from lit_models import TextModule
from lit_models.loading.checkpoints import read_checkpoint
from lit_runner import console
from lit_runner.commands.parser import CommandParser, import_own_module
from lit_runner.deploy.export import export, require_replaceable
from lit_runner.deploy.model_card import model_card
from lit_runner.errors import UsageError
from lit_runner.runs.folder import BEST, RunFolder


def run(command: str, args: list[str]) -> None:
    parser = CommandParser(command, "Write a model that needs neither lit-text nor the hub.")
    parser.add_argument("checkpoint", help="A checkpoint file or URL, or a run folder for its best one.")
    parser.add_argument("folder", help="The folder to write or replace. A name in .tar.gz gives SageMaker's archive.")
    parser.add_argument("--pretrained", default=None, help="Where a LoRA checkpoint's base is, if it has moved.")
    parser.add_argument("--module", default=None, help="The Python module of a task of your own, to import first.")
    options = parser.parse_args(args)
    if is_url(options.folder):
        raise UsageError("export writes to this machine. Give a local name, and upload the result.")
    target = Path(options.folder).expanduser().resolve()
    require_replaceable(target)
    given = options.checkpoint
    path = fetch(given, default_cache_dir()) if is_url(given) else Path(given).expanduser()
    changes: dict[str, Any] = {"pretrained": options.pretrained} if options.pretrained else {}
    test_scores = None
    if path.is_dir():
        # As its own model folder has them: these may have changed since the best step.
        if (record := RunFolder(path).read_record()) and record.finished:
            test_scores = record.test_scores
            changes |= {
                name: value for name, value in record.finished.items() if value and name not in ("step", "test")
            }
        path /= BEST
    checkpoint = read_checkpoint(path)
    import_own_module(options.module)
    module = TextModule.load_from_checkpoint(path, **changes)
    if module.backbone.lora_rank and Path(module.backbone.pretrained).resolve().is_relative_to(target):
        raise UsageError(f"{options.folder} is the base that this LoRA checkpoint needs. Export to another folder.")
    export(module, model_card(module, checkpoint, test_scores), target)
    console.say(f"Wrote step {checkpoint['global_step']:,} to {options.folder}")
