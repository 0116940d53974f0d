"""Writing a model folder: the `transformers` files, and the settings that serve them."""

import json
import re
from functools import partial
from pathlib import Path
from typing import Any

from lit_models.loading.backbone import Backbone
from lit_models.loading.engine_files import engine_files
from lit_models.loading.file_list import FileList, files_in

FOLDER_FORMAT = 1
"""Of a model folder's lit_text.json."""

_TOKENIZER_NAMES = {
    "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "vocab.json",
    "target_vocab.json", "vocab.txt", "merges.txt", "spiece.model", "sentencepiece.bpe.model", "spm.model",
    "tokenizer.model", "source.spm", "target.spm",
}  # fmt: skip
_STORED_NAMES = {
    "README.md", "lit_text.json", "config.json", "generation_config.json", "model.safetensors",
    "model.safetensors.index.json", "code/inference.py", "code/requirements.txt", *_TOKENIZER_NAMES,
}  # fmt: skip
_WEIGHTS_SHARD = re.compile(r"model-\d{5}-of-\d{5}\.safetensors")


def settings(task: str, handler: str, input_format: dict[str, Any], max_positions: int) -> dict[str, Any]:
    """An inherited `input_format` may name its own task and handler, which give way."""
    without_data = {"prefix": "", "max_input_length": min(max_positions, 512)}
    own = {"format": FOLDER_FORMAT, "task": task, "handler": handler}
    return own | without_data | input_format | own


def stored_files(folder: Path) -> list[str]:
    """Name the files that a release wrote into a model folder before such folders had a list of them."""
    if not (folder / "lit_text.json").is_file():
        return []
    named = [name for name in files_in(folder) if name in _STORED_NAMES or _WEIGHTS_SHARD.fullmatch(name)]
    return sorted({*named, *engine_files(folder)})


def file_list(folder: Path) -> FileList:
    """Return the list of what lit-text has written into a model folder."""
    return FileList(folder, partial(stored_files, folder))


def write(folder: Path, backbone: Backbone, model: Any, serving_settings: dict[str, Any]) -> None:
    """Write the folder. No engine's file stays beside the new weights, nor the card and the code that describe it."""
    if of_engine := engine_files(folder):
        file_list(folder).remove([*of_engine, "README.md", "code/inference.py", "code/requirements.txt"])
    backbone.save(model, folder)
    (folder / "lit_text.json").write_text(json.dumps(serving_settings) + "\n")
