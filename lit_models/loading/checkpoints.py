"""Reading a checkpoint file, safely."""

import os
import zipfile
from pathlib import Path
from typing import Any

import torch

from lit_models.errors import ModelError, first_line

KEY = "lit_text"
"""Where a module keeps its own part of a Lightning checkpoint."""
FORMAT = 1
"""Raise it, and migrate in `read_checkpoint`, when a stored field changes its meaning."""


class DamagedCheckpointError(ModelError):
    """The file is there, and is not a whole checkpoint."""


def read_checkpoint(path: str | os.PathLike[str], verify: bool = False) -> dict[str, Any]:
    """Open a checkpoint without running code from it. Tensors are mapped, and read only when used.

    With `verify` the whole file is first checked against its checksums, which torch never reads.
    """
    if not Path(path).is_file():
        raise ModelError(f"{path}: no such checkpoint file.")
    try:
        with zipfile.ZipFile(path) as archive:
            if verify and (member := archive.testzip()):
                raise zipfile.BadZipFile(f"wrong checksum for {member}")
        checkpoint = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except PermissionError:
        raise ModelError(f"{path} cannot be read: permission denied.") from None
    except Exception as error:  # Damage can surface as nearly any error of zip, pickle or torch.
        raise DamagedCheckpointError(f"{path} is damaged, or is no checkpoint ({first_line(error)[:120]}).") from None
    if not isinstance(checkpoint, dict) or KEY not in checkpoint:
        raise ModelError(
            f"{path} was not written by a lit-text module. A transformers model goes in --model.pretrained."
        )
    if checkpoint[KEY]["format"] > FORMAT:
        raise ModelError(f"{path} has format {checkpoint[KEY]['format']}, from a later lit-text. Upgrade to read it.")
    return checkpoint
