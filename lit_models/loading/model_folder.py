"""Writing a model folder: the `transformers` files, and the settings that serve them."""

import json
from pathlib import Path
from typing import Any

from lit_models.loading.backbone import Backbone
from lit_models.loading.engine_files import remove_engine

FOLDER_FORMAT = 1
"""Of a model folder's lit_text.json."""


def settings(task: str, handler: str, input_format: dict[str, Any], max_positions: int) -> dict[str, Any]:
    """An inherited `input_format` may name its own task and handler, which give way."""
    without_data = {"prefix": "", "max_input_length": min(max_positions, 512)}
    own = {"format": FOLDER_FORMAT, "task": task, "handler": handler}
    return own | without_data | input_format | own


def write(folder: Path, backbone: Backbone, model: Any, serving_settings: dict[str, Any]) -> None:
    """No engine's file stays beside the new weights."""
    remove_engine(folder)
    backbone.save(model, folder)
    (folder / "lit_text.json").write_text(json.dumps(serving_settings) + "\n")
