"""The files that an export for a faster engine has put into a model folder."""

import json
from pathlib import Path

_USUAL = ["model.onnx", "model.onnx.data", "engine/model.bin", "engine/config.json", "engine/shared_vocabulary.json"]


def engine_files(folder: Path) -> list[str]:
    """By the folder's own list, unless that is damaged. A file of a user's that has such a name is none."""
    if not (path := folder / "lit_text.json").is_file():
        return []
    try:
        listed = json.loads(path.read_bytes()).get("engine", {}).get("files", ())
    except (ValueError, AttributeError):
        listed = _USUAL
    return sorted(set(listed) & {each.relative_to(folder).as_posix() for each in folder.rglob("*")})
