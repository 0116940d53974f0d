"""The files that an export for a faster engine has put into a model folder."""

import json
from contextlib import suppress
from pathlib import Path


def engine_files(folder: Path) -> list[str]:
    """By the folder's own list. A file of a user's that has such a name is none."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        present = {path.relative_to(folder).as_posix() for path in folder.rglob("*")}
        return sorted(present & set(json.loads((folder / "lit_text.json").read_bytes())["engine"]["files"]))
    return []


def remove_engine(folder: Path) -> None:
    """Before new weights are saved there. Its card and its code describe the engine too."""
    names = engine_files(folder) if (folder / "lit_text.json").exists() else []
    for name in (*names, "README.md", "code/inference.py", "code/requirements.txt") if names else ():
        (folder / name).unlink(missing_ok=True)
