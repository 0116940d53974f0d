"""What a program can rely on. `python -m tests.surface > tests/stored/surface-COMMIT.json` records a release's."""

import dataclasses
import importlib
import inspect
import io
import json
import re
from contextlib import redirect_stdout, suppress

PACKAGES = ("callbacks", "datamodules", "lit_models", "lit_runner")
# Those that the docs name, and the types that a task of one's own is handed.
PATHS = (
    "datamodules.sources.layouts.Layout",
    "datamodules.sources.layouts.RecordLayout",
    "datamodules.sources.table.Row",
    "lit_models.architectures.Encoder",
    "lit_models.handlers.text.TextHandler",
    "lit_models.metrics.Ratio",
    "lit_models.metrics.scorer.Scorer",
    "lit_runner.hardware.xla.GraphPrecision",
    "lit_runner.hardware.xla_processes.XLAProcessStrategy",
    "datamodules.batch.Batch",
    "datamodules.batch.Example",
    "datamodules.batch.Rows",
)
COMMANDS = "validate test predict inspect export serve report dashboard tokenizer specialization"


def _parameters(function):
    """Each name with its default."""
    listed = inspect.signature(function).parameters.values()
    return [[each.name, None if each.default is each.empty else repr(each.default)] for each in listed]


def _members(cls):
    members = {field.name: None for field in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else {}
    for base in (base for base in cls.__mro__ if base.__module__.startswith(PACKAGES)):
        for name in (name for name in vars(base) if not name.startswith("_") or name == "__init__"):
            value = getattr(cls, name)
            members[name] = _parameters(value) if inspect.isfunction(value) else None
    return members


def _fields(cls):
    """Those of an instance with the usual arguments."""
    for arguments in ((), ("name",)):
        with suppress(TypeError, AttributeError):
            made = cls(*arguments)
            return dict.fromkeys(name for name in (*vars(made), *vars(made).get("_modules", ())) if name[0] != "_")
    return {}


def resolve(path):
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)


def _flags(*args):
    with redirect_stdout(io.StringIO()) as shown, suppress(SystemExit):
        resolve("lit_runner.main")([*args, "--help"])
    return sorted(set(re.findall(r"^  (?:-\w, )?(--[\w.]+)", shown.getvalue(), re.MULTILINE)))


def surface(tasks):
    paths = [f"{package}.{name}" for package in PACKAGES for name in importlib.import_module(package).__all__]
    names = {}
    for path in (*paths, *PATHS):
        value = resolve(path)
        owned = _fields(value) if path in paths and inspect.isclass(value) else {}
        names[path] = owned | _members(value) if inspect.isclass(value) else {"__call__": _parameters(value)}
    commands = [*COMMANDS.split(), *(f"fit --config {name}" for name in tasks)]
    return {"names": names, "flags": {command: _flags(*command.split()) for command in commands}}


if __name__ == "__main__":
    from tests.support import TASKS

    print(json.dumps(surface(TASKS)))
