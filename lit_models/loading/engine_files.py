"""The files that an export for a faster engine has put into a model folder."""

import json
from pathlib import Path

from lit_models.handlers.settings import SETTINGS_FILE

_USUAL_FILES = [
    "model.onnx",
    "model.onnx.data",
    "engine/model.bin",
    "engine/config.json",
    "engine/shared_vocabulary.json",
]


def engine_files(folder: Path) -> list[str]:
    """Return the names of the engine's files that the folder has.

    They are those that `lit_text.json` lists, so a user's own `model.onnx` does not count. If that file is damaged,
    they are those with the usual names.
    """
    settings_file = folder / SETTINGS_FILE
    if not settings_file.is_file():
        return []
    try:
        settings = json.loads(settings_file.read_bytes())
        listed = settings.get("engine", {}).get("files", ())
    except (ValueError, AttributeError):
        listed = _USUAL_FILES
    present = {path.relative_to(folder).as_posix() for path in folder.rglob("*")}
    return sorted(present.intersection(listed))
