"""One Python file that serves a model folder without lit-text: the server's own code, joined."""

import ast
import inspect
import sys
from types import ModuleType

from lit_models import ModelError
from lit_models.handlers import Handler
from lit_runner.deploy import inference

_OURS = ("callbacks", "datamodules", "lit_models", "lit_runner")
_STAND_ALONE = (
    "lit_models.handlers",
    "datamodules.subclasses",
    "datamodules.encoding.template",
    "datamodules.encoding.text",
    "datamodules.encoding.words",
)


def _join(module: ModuleType, parts: dict[str, str], own_modules: set[str]) -> None:
    """Add what `module` imports of ours, and then its source without those imports."""
    if module.__name__ in parts:
        return
    try:
        source = inspect.getsource(module)
    except (OSError, TypeError):
        raise ModelError(f"The handler in {module.__name__} has no file to export. Put it in one of its own.") from None
    lines = source.splitlines(keepends=True)
    for node in ast.parse(source).body:
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        name = (node.module or "") if isinstance(node, ast.ImportFrom) else node.names[0].name
        if name.partition(".")[0] not in _OURS and name not in {*own_modules, "__future__"}:
            continue
        plain = isinstance(node, ast.ImportFrom) and not any(each.asname for each in node.names)
        if name != "__future__" and not (plain and (name.startswith(_STAND_ALONE) or name in own_modules)):
            raise ModelError(
                f"{module.__name__} holds a handler and has `{ast.unparse(node)}`, which a model folder lacks. "
                "Put the handler in a file of its own, which imports only names of other handlers' files."
            )
        for each in node.names if name != "__future__" else ():
            _join(inspect.getmodule(getattr(module, each.name)) or sys.modules[name], parts, own_modules)
        lines[node.lineno - 1 : node.end_lineno] = [""] * ((node.end_lineno or 0) - node.lineno + 1)
    parts[module.__name__] = "".join(lines)


def standalone_source(handler: type[Handler]) -> str:
    """The text of `code/inference.py` for a handler."""
    parts: dict[str, str] = {}
    own_modules = {each.__module__ for each in handler.__mro__ if issubclass(each, Handler)}
    for module in (sys.modules[handler.__module__], inference):
        _join(module, parts, own_modules)
    return "\n\n".join(parts.values())
