"""A model folder for a faster engine, which is checked before it takes the place of anything."""

import importlib
import json
import logging
import shutil
import tempfile
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from lit_models import TextModule
from lit_models.handlers.engines import PACKAGES, checksum
from lit_runner import console
from lit_runner.deploy import inference
from lit_runner.deploy.check import Check, summary, table
from lit_runner.deploy.engines import ctranslate2, onnx
from lit_runner.deploy.export import CARD, write_code
from lit_runner.deploy.inference import Predictor
from lit_runner.deploy.model_card import with_engine
from lit_runner.errors import UsageError

log = logging.getLogger(__name__)

ENGINES: dict[str, Any] = {"onnx": onnx, "ctranslate2": ctranslate2}
_NOTED = ("padding_side", "truncation_side", "split_special_tokens")
_NOTED_IDS = ("pad_token_id", "eos_token_id", "unk_token_id", "mask_token_id")
_FEW_EXAMPLES = 100


def require_installed(name: str) -> None:
    """Before anything is loaded."""
    for package in ENGINES[name].NEEDS:
        try:
            importlib.import_module(package)
        except ImportError:
            needs = " ".join(ENGINES[name].NEEDS)
            raise UsageError(f"--format {name} needs {package}: pip install 'lit-text[{name}]', or {needs}.") from None


def _write_tokenizer(tokenizer: Any, folder: Path) -> dict[str, Any]:
    """As `transformers` has set it up, with its language. Returns what its file does not say."""
    if not tokenizer.is_fast:
        raise UsageError(f"An engine's folder needs a tokenizer.json, and a {type(tokenizer).__name__} has none.")
    has_types = "token_type_ids" in tokenizer("a")  # This call also clears the backend's truncation and padding.
    tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    return {name: getattr(tokenizer, name) for name in (*_NOTED, *_NOTED_IDS)} | {"has_types": has_types}


def _write_config(config: Any, path: Path) -> None:
    """With the fields that handlers read, which the file leaves out where they are its class's defaults."""
    read = {name: getattr(config, name, None) for name in ("id2label", "pad_token_id")}
    path.write_text(json.dumps(json.loads(path.read_bytes()) | read, indent=2))


def _requirements(runtime: str) -> str:
    """An older runtime may not read what this one has checked."""
    version = ".".join(metadata.version(runtime).split(".")[:2])
    return f"numpy\nregex\ntokenizers>=0.22,<1\n{runtime}>={version}\n"


def _files(folder: Path) -> set[Path]:
    return {path for path in folder.rglob("*") if path.is_file()}


@dataclass
class EngineExport:
    """`max_loss` is in the points of `Check.worst_loss`. `column_names` are those of the training data."""

    module: TextModule
    name: str
    int8: bool
    check: Check | None
    max_loss: float
    column_names: dict[str, str]

    def fill(self, card: str, folder: Path) -> None:
        """Write an empty folder, or raise."""
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".export") as scratch:
            self.module.save_pretrained(source := Path(scratch))
            original, engine = Predictor(source, "cpu"), ENGINES[self.name]
            own = {"name": self.name, "column_names": self.column_names} | engine.settings(original)
            for path in source.iterdir():
                if ".safetensors" not in path.name and path.name != "generation_config.json":
                    shutil.copy(path, folder)
            _write_config(original.model.config, folder / "config.json")
            own["tokenizer"] = _write_tokenizer(original.tokenizer, folder)
            settings = self._convert(original, source, own, folder)
        (folder / inference.SETTINGS_FILE).write_text(json.dumps(settings) + "\n")
        checked = table(settings["check"]) if settings["check"] else None
        (folder / CARD).write_text(
            with_engine(card, self.name, settings["engine"]["weights"], checked), encoding="utf-8"
        )
        write_code(folder, self.module, _requirements(PACKAGES[self.name]))

    def _convert(self, original: Predictor, source: Path, own: dict[str, Any], folder: Path) -> dict[str, Any]:
        """Try the engine's ways in turn. Returns the settings of the first that loses little enough."""
        check, shared, losses = self.check, _files(folder), []
        before = check.trial(original, list(source.glob("*.safetensors"))) if check else None
        for weights, write in ENGINES[self.name].attempts(original, source, self.int8, check.texts if check else []):
            write(folder)
            written = sorted(_files(folder) - shared)
            read = (*written, folder / "config.json", folder / "tokenizer.json")
            files = {path.relative_to(folder).as_posix(): checksum(path) for path in read}
            engine = own | {"weights": weights, "files": files}
            settings = original.settings | {"format": inference.FORMAT, "engine": engine, "check": None}
            (folder / inference.SETTINGS_FILE).write_text(json.dumps(settings))
            exported = Predictor(folder)
            if check is None or before is None:
                return settings
            after = check.trial(exported, written)
            settings["check"] = summary(before, after) | {"max_loss": min(self.max_loss, 1e9)}
            console.say(f"{self.name}, {weights}:\n{table(settings['check'])}")
            losses.append(check.worst_loss(before, after))
            if losses[-1][0] <= self.max_loss:
                if 2 * settings["check"]["same_predictions"] < len(check.texts):
                    log.warning("Most predictions are not the original's. Read some before you deploy it.")
                if len(check.texts) < _FEW_EXAMPLES:
                    log.warning("%d examples are a weak check. Give more with --data.", len(check.texts))
                return settings
            for path in written:
                path.unlink()
        (least, score), (first, _) = min(losses), losses[0]
        raise UsageError(
            f"Nothing was written: at best the export loses {least:.2f} points of {score}, and --max_loss is "
            f"{self.max_loss:g}. {'Leave out --quantize' if self.int8 else 'Leave out --format'}, or allow the "
            f"loss, as with --max_loss {first + 0.1:.1f}."
        )
