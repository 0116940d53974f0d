"""A run's settings: which of them define it, and which may change when it continues."""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from datamodules.sources.remote import without_secrets
from lit_models.training.optimization import DECAY_FRACTION
from lit_runner.runs.class_options import option_classes, option_defaults
from lit_runner.runs.parts import PARTS, changed_options, parts_differ, parts_without

CHOSEN = "chosen"
"""The section of a run's config with the values that `fit` has chosen."""

BASE_MODEL_SETTINGS = ("model.pretrained", "model.tokenizer")
"""These name the model that a run starts from."""

LENGTH_SETTINGS = ("trainer.max_epochs", "trainer.max_steps", "max_tokens")
"""These say where a run ends. They may change when it continues."""

TUNABLE = {
    "model.lr", "model.weight_decay", "model.betas", "model.eps", "model.schedule", "model.warmup_steps",
    "model.dropout", "model.label_smoothing", "model.scale_parameter", "model.warmup_fraction",
    "model.decay_fraction", "model.decay_steps", "model.z_loss",
    "trainer.gradient_clip_val", "trainer.gradient_clip_algorithm",
}  # fmt: skip
"""These define the run, but a checkpoint can be continued with other values into a new folder."""

_SOURCE = re.compile(r"data\.(train|val|test|predict)(_target)?")
# Matches the names of secrets, such as the key of a logger in --trainer.logger.
_SECRET_NAME = re.compile(
    r"(api_?(key|token)|(access|auth|hf)_(key|token)|secret(_key)?|password|^token)$", re.IGNORECASE
)
# These and the sources only say where the rows are and how to read them. They may change, because the rows
# themselves are compared.
_READING_SETTINGS = {
    "data.encoding", "data.delimiter", "data.header", "data.sheet", "data.skip_bad_rows", "data.trust_pickle",
}  # fmt: skip
_SPEED_SETTINGS = {
    "model.gradient_checkpointing", "model.compile", "data.packing", "data.static_shapes", "data.num_workers",
    "data.cache_dir", "data.eval_batch_size", "model.specialization_examples",
}  # fmt: skip
_TRAINER_SETTINGS_OF_RESULTS = {"trainer.precision", "trainer.limit_val_batches", "trainer.limit_test_batches"}
# Outside the sections of the model, the data, the optimiser and the scheduler, only these define a run.
_OTHER_DEFINING_SETTINGS = {
    "seed_everything", "checkpoint.monitor", "checkpoint.mode", "trainer.gradient_clip_val",
    "trainer.gradient_clip_algorithm", "trainer.limit_train_batches", "trainer.overfit_batches", "folds",
}  # fmt: skip
# Older runs did not store these settings, which define a run. They were trained with these values.
_IMPLIED_IN_OLDER_RUNS = {
    "trainer.overfit_batches": 0.0,
    "model.warmup_fraction": None,
    "model.decay_fraction": DECAY_FRACTION,
    "model.decay_steps": None,
    "model.z_loss": 0.0,
    "model.pooling": None,
    "model.fit_head": False,
    "model.freeze_embeddings": False,
    "model.mask_heads": None,
    "data.objective": "random_spans",
    "data.denoisers": None,
    "data.val_denoisers": None,
    "data.long_inputs": None,
    "optimizer": None,
    "lr_scheduler": None,
    "folds": None,
}
# These defaults have since become None. A run from before that stored the old value, though its command gave none.
_FORMER_DEFAULTS = {"data.val_fraction": 0.05}


def is_source(name: str) -> bool:
    """Return whether a setting names data to read."""
    return bool(_SOURCE.fullmatch(name))


def answering_options(cls: type) -> list[str]:
    """Return a module's options that may change after training, and that change its answers or its scores."""
    names = []
    for base in cls.__mro__:
        for name in vars(base).get("free_options", ()):
            if name not in names and f"model.{name}" not in _SPEED_SETTINGS:
                names.append(name)
    return names


def _free_settings() -> set[str]:
    """Return the settings that a module or a data module allows to change when a run continues."""
    names: set[str] = set()
    for section, cls in option_classes():
        names.update(f"{section}.{option}" for option in cls.free_options)
    return names


def defines_the_run(name: str) -> bool:
    """Return whether a change of this setting makes another run."""
    section = name.partition(".")[0]
    if section in ("optimizer", "lr_scheduler"):
        return True
    if section in ("model", "data"):
        may_change = name in _free_settings() or name in _READING_SETTINGS or is_source(name)
        return not may_change
    return name in _OTHER_DEFINING_SETTINGS


def _makes_another_run(name: str) -> bool:
    return defines_the_run(name) and not name.endswith("_column")


def _bears_on_results(name: str) -> bool:
    if name in _TRAINER_SETTINGS_OF_RESULTS:
        return True
    if name in _SPEED_SETTINGS or is_source(name):
        return False
    return name.startswith(("model.", "data."))


def _without_any_secrets(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_any_secrets(item) for key, item in value.items() if not _SECRET_NAME.search(str(key))}
    if isinstance(value, list):
        return [_without_any_secrets(item) for item in value]
    if isinstance(value, str):
        return without_secrets(value)
    return value


@dataclass
class Change:
    """A setting that differs from the checkpoint's."""

    name: str
    old: Any
    new: Any

    def __str__(self) -> str:
        of_parts = changed_options(self.old, self.new) if self.name == PARTS else {}
        if of_parts:
            return "; ".join(str(Change(name, old, new)) for name, (old, new) in of_parts.items())
        old = json.dumps(self.old, ensure_ascii=False)
        new = json.dumps(self.new, ensure_ascii=False)
        return f"--{self.name} from {old} to {new}"

    @property
    def defines_the_run(self) -> bool:
        """Whether this change makes another run. Another column need not, because the rows themselves are compared."""
        if self.name == PARTS:
            return parts_differ(self.old, self.new, counts=_makes_another_run)
        return _makes_another_run(self.name)

    @property
    def bears_on_results(self) -> bool:
        """Whether this change may give other scores or predictions for the same weights on the same rows."""
        if self.name == PARTS:
            return parts_differ(self.old, self.new, counts=_bears_on_results)
        return _bears_on_results(self.name)


def _is_moved_base_model(change: Change) -> bool:
    """Return whether a change names the same base model, whose folder has been moved or deleted since.

    The checkpoint does not need that folder.
    """
    if change.name not in BASE_MODEL_SETTINGS:
        return False
    if not isinstance(change.old, str) or not isinstance(change.new, str) or not os.path.isabs(change.old):
        return False
    has_same_name = os.path.basename(change.old) == os.path.basename(change.new.rstrip("/"))
    return has_same_name and not os.path.exists(change.old)


def _holder_of(nested: dict[str, Any], name: str) -> tuple[dict[str, Any], str]:
    """Return the part of nested settings that holds an option, and the option's key there."""
    section, _, option = name.partition(".")
    if not option:
        return nested, name
    return nested[section].get("init_args", nested[section]), option


def _is_former_default(name: str, value: Any) -> bool:
    return name in _FORMER_DEFAULTS and value == _FORMER_DEFAULTS[name]


class Settings:
    """The resolved config as plain values. Passwords and keys are left out, also those in URLs."""

    def __init__(self, nested: dict[str, Any]) -> None:
        self.nested: dict[str, Any] = _without_any_secrets(nested)

    @cached_property
    def flat(self) -> dict[str, Any]:
        """The settings by the names of their flags. "model" and "data" hold the names of the classes."""
        flat = {}
        for section, content in self.nested.items():
            if section == CHOSEN:
                continue
            if not isinstance(content, dict):
                flat[section] = content
                continue
            options = content
            if "class_path" in content:
                flat[section] = content["class_path"].rpartition(".")[2]
                options = content.get("init_args", {})
            for name, value in options.items():
                flat[f"{section}.{name}"] = value
        return flat | {name: value for name, value in self.chosen.items() if name not in flat}

    @property
    def chosen(self) -> dict[str, Any]:
        """The values of the options that the user left open, by the names of their flags."""
        return self.nested.get(CHOSEN) or {}

    @property
    def lengths(self) -> list[Any]:
        """The values that say where the run ends, for a hash. Without `max_tokens`, they are as in older releases."""
        return [self.flat[name] for name in LENGTH_SETTINGS if name != "max_tokens" or self.flat[name] is not None]

    def with_values(self, values: Mapping[str, Any]) -> "Settings":
        """Return these settings with other values for some options, such as "model.lr"."""
        nested = deepcopy(self.nested)
        for name, value in values.items():
            holder, key = _holder_of(nested, name)
            holder[key] = value
        return Settings(nested)

    def with_chosen(self, values: Mapping[str, Any]) -> "Settings":
        """Return these settings with some options under "chosen", and not in their sections.

        As a config they then leave those options open, so that a run on other data chooses anew.
        """
        nested = deepcopy(self.nested)
        for name in values:
            holder, key = _holder_of(nested, name)
            holder.pop(key, None)
        if values:
            nested[CHOSEN] = self.chosen | dict(values)
        return Settings(nested)

    def changes_since(self, old: dict[str, Any]) -> list[Change]:
        """Return how these settings differ from an earlier `flat`. An option that it did not have is no change."""
        if not old:
            return []
        # `keep_columns` came with the release that changed those defaults.
        has_former_defaults = "data.keep_columns" not in old
        old = _IMPLIED_IN_OLDER_RUNS | old
        changes = []
        for name, new_value in (_IMPLIED_IN_OLDER_RUNS | self.flat).items():
            if name not in old or old[name] == new_value:
                continue
            if name == "folds" and not old[name] and not new_value:  # Both null and 0 have left it one run.
                continue
            if has_former_defaults and new_value is None and _is_former_default(name, old[name]):
                continue
            change = Change(name, old=old[name], new=new_value)
            if not _is_moved_base_model(change):
                changes.append(change)
        return changes

    def digest(self, model: type, data: type, content: object) -> str:
        """Return a short hash of all that defines the run. `content` identifies its data.

        Defaults are left out, so that a later version with more options finds the same folder.
        """
        defaults = {f"model.{name}": value for name, value in option_defaults(model).items()}
        defaults |= {f"data.{name}": value for name, value in option_defaults(data).items()}
        # The settings are plain values, so a default that is a tuple has to become a list to equal one.
        defaults = _IMPLIED_IN_OLDER_RUNS | json.loads(json.dumps(defaults, default=repr))
        hashed = {}
        for name, value in self.flat.items():
            is_default = value == defaults.get(name) or _is_former_default(name, value)
            if not is_default and (defines_the_run(name) or name in _READING_SETTINGS):
                hashed[name] = parts_without(value, is_source) if name == PARTS else value
        text = json.dumps([hashed, content], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:8]
