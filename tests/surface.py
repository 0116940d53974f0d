"""What a program can rely on: the names that the reference shows, and every flag.

`python -m tests.surface > tests/stored/surface-VERSION.json` records those of a release.
"""

import inspect
import io
import json
import re
from contextlib import redirect_stdout, suppress
from pkgutil import resolve_name as resolve

from docs.generate.public_names import MEMBERS, NEVER_BUILT_BY_USERS, PACKAGES, public_paths

COMMANDS = "tune validate test predict inspect export serve report dashboard tokenizer specialization"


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
    names = {}
    for path in public_paths():
        value = resolve(path)
        names[path] = _members(value) if inspect.isclass(value) else {"__call__": _parameters(value)}
    commands = [*COMMANDS.split(), *(f"fit --config {name}" for name in tasks)]
    return {"names": names, "flags": {command: _flags(*command.split()) for command in commands}}


if __name__ == "__main__":
    from tests.support import TASKS

    print(json.dumps(surface(TASKS)))
