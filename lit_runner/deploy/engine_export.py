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
from lit_models.handlers.predictor import Predictor
from lit_models.handlers.settings import ENGINE_FORMAT, SETTINGS_FILE, ServingSettings
from lit_runner import console
from lit_runner.deploy.check import Check, ScoreDrop, summary, table
from lit_runner.deploy.code import write_code
from lit_runner.deploy.engines import ctranslate2, onnx
from lit_runner.deploy.export import CARD
from lit_runner.deploy.model_card import with_engine
from lit_runner.errors import UsageError

log = logging.getLogger(__name__)

ENGINES: dict[str, Any] = {"onnx": onnx, "ctranslate2": ctranslate2}
_TOKENIZER_SETTINGS = ("padding_side", "truncation_side", "split_special_tokens")
_SPECIAL_TOKEN_IDS = ("pad_token_id", "eos_token_id", "unk_token_id", "mask_token_id")
_FEW_EXAMPLES = 100


def require_installed(name: str) -> None:
    """Refuse an engine whose packages are missing, before anything is loaded."""
    for package in ENGINES[name].NEEDS:
        try:
            importlib.import_module(package)
        except ImportError:
            needs = " ".join(ENGINES[name].NEEDS)
            raise UsageError(f"--format {name} needs {package}: pip install 'lit-text[{name}]', or {needs}.") from None


def _write_tokenizer(tokenizer: Any, folder: Path) -> dict[str, Any]:
    """Write the tokenizer as `transformers` has set it up, with its language. Return what its file does not say."""
    if not tokenizer.is_fast:
        raise UsageError(f"An engine's folder needs a tokenizer.json, and a {type(tokenizer).__name__} has none.")
    has_types = "token_type_ids" in tokenizer("a")  # This call also clears the backend's truncation and padding.
    tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    return {name: getattr(tokenizer, name) for name in (*_TOKENIZER_SETTINGS, *_SPECIAL_TOKEN_IDS)} | {
        "has_types": has_types
    }


def _write_config(config: Any, path: Path) -> None:
    """Add the fields that handlers read, which the file leaves out where they are the defaults of its class."""
    for_handlers = {name: getattr(config, name, None) for name in ("id2label", "pad_token_id")}
    path.write_text(json.dumps(json.loads(path.read_bytes()) | for_handlers, indent=2))


def _requirements(runtime: str) -> list[str]:
    """Return what the folder needs. An older runtime may not read what this one has checked."""
    version = ".".join(metadata.version(runtime).split(".")[:2])
    return ["numpy", "regex", "tokenizers>=0.22,<1", f"{runtime}>={version}"]


def _files(folder: Path) -> set[Path]:
    return {path for path in folder.rglob("*") if path.is_file()}


def _warn_of_weak_check(check: dict[str, Any]) -> None:
    if 2 * check["same_predictions"] < check["examples"]:
        log.warning("Most predictions are not the original's. Read some before you deploy it.")
    if check["examples"] < _FEW_EXAMPLES:
        log.warning("%d examples are a weak check. Give more with --data.", check["examples"])


@dataclass
class EngineExport:
    """One export to an engine.

    Attributes:
        name: The name of the engine, as `--format` has it.
        int8: Whether to quantise the weights.
        check: The validation data to compare the export with its original on, if there is any.
        max_loss: The most that the export may lose of any score, in the points of `ScoreDrop`.
        column_names: The training data's column names, by which `predict` finds the input in a file.
    """

    module: TextModule
    name: str
    int8: bool
    check: Check | None
    max_loss: float
    column_names: dict[str, str]

    def fill(self, card: str, folder: Path) -> None:
        """Fill an empty folder, or raise."""
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".export") as scratch:
            source = Path(scratch)
            self.module.save_pretrained(source)
            original = Predictor(source, "cpu")
            engine = {"name": self.name, "column_names": self.column_names} | ENGINES[self.name].settings(original)
            for path in source.iterdir():
                if ".safetensors" not in path.name and path.name != "generation_config.json":
                    shutil.copy(path, folder)
            _write_config(original.model.config, folder / "config.json")
            engine["tokenizer"] = _write_tokenizer(original.tokenizer, folder)
            settings = self._convert(original, source, engine, folder)
        (folder / SETTINGS_FILE).write_text(json.dumps(settings) + "\n")
        checked = table(settings["check"]) if settings["check"] else None
        card = with_engine(card, self.name, settings["engine"]["weights"], checked, settings)
        (folder / CARD).write_text(card, encoding="utf-8")
        write_code(folder, self.module.spec.handler, _requirements(PACKAGES[self.name]))

    def _convert(self, original: Predictor, source: Path, engine: dict[str, Any], folder: Path) -> ServingSettings:
        """Try each of the engine's conversions. Return the settings of the first that loses little enough."""
        check = self.check
        shared_files = _files(folder)
        before = check.trial(original, list(source.glob("*.safetensors"))) if check else None
        texts = check.texts if check else []
        drops = []
        for weights, write in ENGINES[self.name].attempts(original, source, self.int8, texts):
            write(folder)
            written = sorted(_files(folder) - shared_files)
            needed = [*written, folder / "config.json", folder / "tokenizer.json"]
            checksums = {path.relative_to(folder).as_posix(): checksum(path) for path in needed}
            settings = original.settings.copy()
            settings["format"] = ENGINE_FORMAT
            settings["engine"] = engine | {"weights": weights, "files": checksums}
            settings["check"] = None
            (folder / SETTINGS_FILE).write_text(json.dumps(settings))
            exported = Predictor(folder)
            if check is None or before is None:
                return settings

            after = check.trial(exported, written)
            compared = summary(before, after) | {"max_loss": min(self.max_loss, 1e9)}
            console.say(f"{self.name}, {weights}:\n{table(compared)}")
            drops.append(check.worst_drop(before, after))
            if drops[-1].points <= self.max_loss:
                _warn_of_weak_check(compared)
                return settings | {"check": compared}
            for path in written:
                path.unlink()
        raise self._refusal(drops)

    def _refusal(self, drops: list[ScoreDrop]) -> UsageError:
        least = min(drops)
        option = "--quantize" if self.int8 else "--format"
        return UsageError(
            f"Nothing was written: at best the export loses {least.points:.2f} points of {least.score}, and "
            f"--max_loss is {self.max_loss:g}. Leave out {option}, or allow the loss, as with --max_loss "
            f"{drops[0].points + 0.1:.1f}."
        )
