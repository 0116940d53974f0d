"""What a program can rely on: the names that the README and the docs show, and every flag.

`python -m tests.surface > tests/stored/surface-COMMIT.json` records those of a release.
"""

import importlib
import inspect
import io
import json
import re
from contextlib import redirect_stdout, suppress

PACKAGES = ("callbacks", "datamodules", "lit_models", "lit_runner")
MEMBERS = {
    "datamodules.TextDataModule": "global_batch_size",
    "datamodules.TextToTextDataModule": "input_names target_names",
    "datamodules.batch.Batch": "examples labels",
    "datamodules.batch.Example": "references",
    "datamodules.sources.layouts.Layout": "file head recognised rows",
    "datamodules.sources.layouts.RecordLayout": "",
    "datamodules.sources.table.Row": "",
    "lit_models.EncoderModule": "head training_weights",
    "lit_models.Task": "name title scores label_kinds handler panels",
    "lit_models.TextModule": """
        spec monitor tokenizer model backbone optimization eval_metrics input_format verdict lr
        as_batch predict_texts save_pretrained load_from_checkpoint log training_step configure_optimizers
        build_model build_optimizer loss_sum training_loss score predict example_scorer
    """,
    "lit_models.architectures.Encoder": "model_types packs first_position",
    "lit_models.defaults.base.Chosen": "model data trainer checkpoint reasons",
    "lit_models.handlers.Handler": "record respond schema",
    "lit_models.handlers.text.TextHandler": "",
    "lit_models.heads.ClassHead": "",
    "lit_models.heads.LabelSetHead": "",
    "lit_models.heads.NumberHead": "",
    "lit_models.heads.TagHead": "",
    "lit_models.metrics.Ratio": "update",
    "lit_models.metrics.scorer.Scorer": "names copies_input numbers",
    "lit_runner.hardware.xla.GraphPrecision": "",
    "lit_runner.hardware.xla_processes.XLAProcessStrategy": "",
}
"""The members that the docs show, by the first class that has them. Every class's constructor counts too."""
NEVER_BUILT_BY_USERS = ("Batch", "Example", "Stopped", "DivergedError")
COMMANDS = "validate test predict inspect export serve report dashboard tokenizer specialization"


def resolve(path):
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)


def _parameters(function):
    """Return each parameter's name with its default."""
    listed = inspect.signature(function).parameters.values()
    return [[each.name, None if each.default is each.empty else repr(each.default)] for each in listed]


def _attributes(cls):
    """Return the names that a class has, with those that its constructor sets."""
    names = {*dir(cls), *getattr(cls, "__dataclass_fields__", ())}
    for base in (base for base in cls.__mro__ if base.__module__.startswith(PACKAGES)):
        names |= set(re.findall(r"self\.(\w+)(?::[^=\n]+)? = ", inspect.getsource(base)))
    return names


def _members(cls):
    shown = {name for path, names in MEMBERS.items() if issubclass(cls, resolve(path)) for name in names.split()}
    if cls.__name__ not in NEVER_BUILT_BY_USERS and inspect.isfunction(cls.__init__):
        shown.add("__init__")
    members = {}
    for name in sorted(shown & _attributes(cls)):
        value = getattr(cls, name, None)
        members[name] = _parameters(value) if inspect.isfunction(value) else None
    return members


def _flags(*args):
    with redirect_stdout(io.StringIO()) as shown, suppress(SystemExit):
        resolve("lit_runner.main")([*args, "--help", "all"])
    full_list = shown.getvalue().partition("\nusage: ")[2]
    return sorted(set(re.findall(r"^  (?:-\w, )?(--[\w.]+)", full_list, re.MULTILINE)))


def surface(tasks):
    exported = [f"{package}.{name}" for package in PACKAGES for name in importlib.import_module(package).__all__]
    names = {}
    for path in (*exported, *MEMBERS):
        value = resolve(path)
        names[path] = _members(value) if inspect.isclass(value) else {"__call__": _parameters(value)}
    commands = [*COMMANDS.split(), *(f"fit --config {name}" for name in tasks)]
    return {"names": names, "flags": {command: _flags(*command.split()) for command in commands}}


if __name__ == "__main__":
    from tests.support import TASKS

    print(json.dumps(surface(TASKS)))
