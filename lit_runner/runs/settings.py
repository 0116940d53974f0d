"""A run's settings: which of them define it, and which may change when it continues."""

import hashlib
import inspect
import json
import os
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jsonargparse import Namespace

from datamodules import TextDataModule
from datamodules.sources.locate import bundled_configs, is_local
from datamodules.sources.remote import without_secrets
from datamodules.subclasses import import_modules, subclasses
from lit_models import TextModule

_SOURCE = re.compile(r"data\.(train|val|test|predict)(_target)?")
# Such as the key of a logger in --trainer.logger.
_SECRET_NAME = re.compile(
    r"(api_?(key|token)|(access|auth|hf)_(key|token)|secret(_key)?|password|^token)$", re.IGNORECASE
)
# These, and the sources, decide only where the rows are and how they are read. The rows themselves are compared.
_READING = {f"data.{name}" for name in ("encoding", "delimiter", "header", "sheet", "skip_bad_rows", "trust_pickle")}
_OF_THE_TRAINER = {"trainer.gradient_clip_val", "trainer.gradient_clip_algorithm", "trainer.limit_train_batches"}
_OF_SPEED = {
    "model.gradient_checkpointing", "model.compile", "data.packing", "data.static_shapes", "data.num_workers",
    "data.cache_dir", "data.eval_batch_size", "model.specialization_examples",
}  # fmt: skip
_TORCH_CLASSES = ("optimizer", "lr_scheduler")
_ADDED = {"trainer.overfit_batches": 0.0, "model.warmup_fraction": None} | dict.fromkeys(_TORCH_CLASSES)
"""Settings that define a run, with what they were in the runs from before they did."""
_FORMER_DEFAULTS = {"data.val_fraction": 0.05}
"""A run from then has these in its settings, and its command does not. It is known by lacking `keep_columns`."""
TUNABLE = {
    "model.lr", "model.weight_decay", "model.betas", "model.eps", "model.schedule", "model.warmup_steps",
    "model.dropout", "model.label_smoothing", "model.scale_parameter", "model.warmup_fraction",
    "trainer.gradient_clip_val", "trainer.gradient_clip_algorithm",
}  # fmt: skip
"""These define the run, but a checkpoint can be continued with other values into a new folder."""


def is_source(name: str) -> bool:
    """Whether a setting names data to read."""
    return bool(_SOURCE.fullmatch(name))


def option_classes() -> list[tuple[str, Any]]:
    """Each module and data module that has been imported, after the section that its options are in."""
    import_modules("lit_models")
    import_modules("datamodules")
    modules = [("model", cls) for cls in (TextModule, *subclasses(TextModule))]
    data_modules = [("data", cls) for cls in (TextDataModule, *subclasses(TextDataModule))]
    return [*modules, *data_modules]


def option_defaults(cls: type) -> dict[str, Any]:
    """The options of a class and of its bases, with their defaults."""
    defaults: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        if "__init__" in vars(base) and not base.__module__.startswith(("torch", "lightning", "builtins")):
            parameters = inspect.signature(vars(base)["__init__"]).parameters.values()
            defaults |= {each.name: each.default for each in parameters if each.name not in ("self", "kwargs")}
    return defaults


def answering_options(cls: type) -> list[str]:
    """Name a module's options that may change after training, and that change its answers or its scores."""
    free = (name for base in cls.__mro__ for name in vars(base).get("free_options", ()))
    return [name for name in dict.fromkeys(free) if f"model.{name}" not in _OF_SPEED]


def _absolute(source: str) -> str:
    return os.path.abspath(os.path.expanduser(source)) if is_local(source) else source


def with_absolute_paths(config: Namespace) -> Namespace:
    """So that `config.yaml` means the same from any working directory."""
    for name, given in list(config.data.get("init_args", {}).items()):
        if given and (name == "cache_dir" or _SOURCE.fullmatch(f"data.{name}")):
            key = f"data.init_args.{name}"
            config[key] = [_absolute(each) for each in given] if isinstance(given, list) else _absolute(given)
    for name in ("pretrained", "tokenizer"):
        if (given := config.get(key := f"model.init_args.{name}")) and os.path.exists(os.path.expanduser(given)):
            config[key] = _absolute(given)
        elif given and given.startswith("configs/") and (bundled := bundled_configs().parent / given).is_file():
            config[key] = str(bundled)  # An architecture that a recipe names, outside a checkout.
    return config


def _hide_secrets(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _hide_secrets(each) for key, each in value.items() if not _SECRET_NAME.search(str(key))}
    if isinstance(value, list):
        return [_hide_secrets(each) for each in value]
    return without_secrets(value) if isinstance(value, str) else value


def _same_place(old: Any, new: Any) -> bool:
    """Whether two model folders are the same one, deleted or moved since. The checkpoint needs neither."""
    if not isinstance(old, str) or not isinstance(new, str) or not os.path.isabs(old):
        return False
    return os.path.basename(old) == os.path.basename(new.rstrip("/")) and not os.path.exists(old)


@dataclass
class Change:
    """A setting that differs from the checkpoint's."""

    name: str
    old: Any
    new: Any

    def __str__(self) -> str:
        old, new = (json.dumps(each, ensure_ascii=False) for each in (self.old, self.new))
        return f"--{self.name} from {old} to {new}"

    @property
    def defines_the_run(self) -> bool:
        return defines_the_run(self.name) and not self.name.endswith("_column")

    @property
    def bears_on_results(self) -> bool:
        """Whether the same weights on the same rows may give other scores or predictions for it."""
        if self.name in ("trainer.precision", "trainer.limit_val_batches", "trainer.limit_test_batches"):
            return True
        is_of_speed = self.name in _OF_SPEED
        return self.name.startswith(("model.", "data.")) and not is_of_speed and not is_source(self.name)


def defines_the_run(name: str) -> bool:
    """Whether a change of this setting makes another run."""
    if name.partition(".")[0] in _TORCH_CLASSES:
        return True
    if name.partition(".")[0] in ("model", "data"):
        free = {f"{section}.{option}" for section, cls in option_classes() for option in cls.free_options}
        return name not in free | _READING and not _SOURCE.fullmatch(name)
    return name in ("seed_everything", "checkpoint.monitor", "checkpoint.mode", *_OF_THE_TRAINER, *_ADDED)


class Settings:
    """The resolved config as plain values, without passwords and keys, also those in URLs."""

    def __init__(self, nested: dict[str, Any]) -> None:
        self.nested: dict[str, Any] = _hide_secrets(nested)

    @cached_property
    def flat(self) -> dict[str, Any]:
        """By the name of the flag. "model" and "data" are the names of the classes."""
        flat = {}
        for section, value in self.nested.items():
            if not isinstance(value, dict):
                flat[section] = value
                continue
            if "class_path" in value:
                flat[section], value = value["class_path"].rpartition(".")[2], value.get("init_args", {})
            flat |= {f"{section}.{name}": each for name, each in value.items()}
        return flat

    def changes_since(self, old: dict[str, Any]) -> list[Change]:
        """How these differ from an earlier `flat`. Options that it did not have yet are no change."""
        old, now = old and _ADDED | old, _ADDED | self.flat
        changes = [Change(name, old[name], new) for name, new in now.items() if name in old and old[name] != new]
        return [
            each
            for each in changes
            if not (each.name in ("model.pretrained", "model.tokenizer") and _same_place(each.old, each.new))
            if "data.keep_columns" in old or not (each.new is None and each.old == _FORMER_DEFAULTS.get(each.name))
        ]

    def digest(self, model: type, data: type, content: object) -> str:
        """A short hash of all that defines the run.

        Defaults are left out, so that a later version with more options finds the same folder.
        """
        defaults = {
            f"{section}.{name}": value
            for section, cls in (("model", model), ("data", data))
            for name, value in option_defaults(cls).items()
        }
        plain = _ADDED | json.loads(json.dumps(defaults, default=repr))
        defining = {
            name: value
            for name, value in self.flat.items()
            if (defines_the_run(name) or name in _READING) and value != plain.get(name)
            if name not in _FORMER_DEFAULTS or value != _FORMER_DEFAULTS[name]
        }
        return hashlib.sha256(json.dumps([defining, content], sort_keys=True).encode()).hexdigest()[:8]
