"""A model folder's `code/`: what SageMaker needs to serve the folder, copied file by file."""

import ast
import shutil
import sys
from importlib import metadata
from pathlib import Path

import datamodules
import lit_models
from lit_models import ModelError
from lit_models.handlers import Handler

_OUR_PACKAGES = ("callbacks", "datamodules", "lit_models", "lit_runner")
_COPIED = ("lit_models.handlers", "datamodules.encoding", "datamodules.subclasses")

_ENTRY_POINT = '''\
"""SageMaker's four handlers for this model folder."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))

{imports}from lit_models.handlers.endpoint import input_fn, model_fn, output_fn, predict_fn

__all__ = ["input_fn", "model_fn", "output_fn", "predict_fn"]
'''


def users_files(handler: type[Handler]) -> dict[str, Path]:
    """Return the user's own files that define a handler and its base classes, by the names of their modules."""
    files = {}
    for base in handler.__mro__:
        name = base.__module__
        if not issubclass(base, Handler) or name.startswith(_COPIED):
            continue
        path = getattr(sys.modules.get(name), "__file__", None)
        if name == "__main__" or path is None or not Path(path).is_file():
            raise ModelError(
                f"The handler {base.__name__} is defined in {name}, which a model folder cannot import. "
                "Put it in a Python file of its own."
            )
        files[name] = Path(path)
    return files


def _imported_names(path: Path) -> list[str]:
    """Return the dotted name of all that a Python file imports."""
    names = []
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return names


def _needs_lit_text(path: Path) -> bool:
    """Return whether a user's file imports more of lit-text than a model folder has a copy of."""
    our_imports = [name for name in _imported_names(path) if name.partition(".")[0] in _OUR_PACKAGES]
    return not all(name.startswith(_COPIED) for name in our_imports)


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)


def _copy_our_files(code: Path) -> None:
    """Copy the handlers and the encoders, under packages that hold nothing else."""
    for package, pattern in (
        (lit_models, "handlers/*.py"),
        (datamodules, "encoding/*.py"),
        (datamodules, "subclasses.py"),
    ):
        (root,) = map(Path, package.__path__)
        for path in root.glob(pattern):
            _copy(path, code / package.__name__ / path.relative_to(root))
        (code / package.__name__ / "__init__.py").write_text('"""The part of lit-text that serves this folder."""\n')


def write_code(folder: Path, handler: type[Handler], requirements: list[str]) -> None:
    """Write `code/` into a model folder.

    Args:
        folder: The model folder.
        handler: The class that serves it.
        requirements: What the container has to install. A user's handler whose file imports the rest of lit-text, as
            a whole task in one file does, needs lit-text instead.
    """
    code = folder / "code"
    code.mkdir()
    files = users_files(handler)
    for name, path in files.items():
        module_path = code.joinpath(*name.split("."))
        _copy(path, module_path / "__init__.py" if path.name == "__init__.py" else module_path.with_suffix(".py"))
    if any(_needs_lit_text(path) for path in files.values()):
        engine_requirements = [line for line in requirements if not line.startswith("transformers")]
        requirements = [f"lit-text>={metadata.version('lit-text')}", *engine_requirements]
    else:
        _copy_our_files(code)
    imports = "".join(f"import {name}\n" for name in files)
    (code / "inference.py").write_text(_ENTRY_POINT.format(imports=imports), encoding="utf-8")
    (code / "requirements.txt").write_text("".join(f"{line}\n" for line in requirements))
