"""Opens a checkpoint file safely: it is checked against its checksums, and no code in it is run."""

import hashlib
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import torch
from lightning import Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO

from datamodules.subclasses import import_modules, subclasses
from lit_models.errors import ModelError, first_line
from lit_models.loading.checkpoint_content import FORMAT, MODULE_KEY, Checkpoint

Module = TypeVar("Module")

_REMEMBER_FROM = 64 * 2**20
"""A file of at least this many bytes is checked only once in a process."""
_verified: set[tuple[int, ...]] = set()


class DamagedCheckpointError(ModelError):
    """The file is there, and is not a whole checkpoint."""


@contextmanager
def _reading(path: object) -> Iterator[None]:
    try:
        yield
    except PermissionError:
        raise ModelError(f"{path} cannot be read: permission denied.") from None
    except Exception as error:  # Damage can surface as nearly any error of zip, pickle or torch.
        raise DamagedCheckpointError(f"{path} is damaged, or is no checkpoint ({first_line(error)[:120]}).") from None


def verify_checkpoint(path: str | os.PathLike[str]) -> None:
    """Check a whole file against its checksums, which torch never reads. A process checks a large one once."""
    with _reading(path):
        stat = os.stat(path)
        stamp = (stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        if stamp not in _verified:
            with zipfile.ZipFile(path) as archive:
                damaged_member = archive.testzip()
            if damaged_member:
                raise zipfile.BadZipFile(f"wrong checksum for {damaged_member}")
        if stat.st_size >= _REMEMBER_FROM:
            _verified.add(stamp)


def weights_id(path: str | os.PathLike[str]) -> str:
    """Return a short name for the tensors in a checkpoint, from the checksums that the file has for them."""
    with _reading(path), zipfile.ZipFile(path) as archive:
        checksums = sorted(member.CRC for member in archive.infolist() if "/data/" in member.filename)
    return hashlib.sha256(repr(checksums).encode()).hexdigest()[:12]


def read_checkpoint(path: str | os.PathLike[str]) -> Checkpoint:
    """Open a checkpoint without running code from it. Tensors are mapped, and read only when used."""
    if not Path(path).is_file():
        raise ModelError(f"{path}: no such checkpoint file.")
    verify_checkpoint(path)
    with _reading(path):
        stored = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    if not isinstance(stored, dict) or MODULE_KEY not in stored:
        raise ModelError(
            f"{path} was not written by a lit-text module. A transformers model goes in --model.pretrained."
        )
    version = stored[MODULE_KEY]["format"]
    if version > FORMAT:
        raise ModelError(f"{path} has format {version}, from a later lit-text. Upgrade to read it.")
    return Checkpoint.from_stored(stored)


def class_of_checkpoint(checkpoint: Checkpoint, base: type[Module], path: str | os.PathLike[str]) -> type[Module]:
    """Return the class that wrote a checkpoint. It must be `base`, or a bundled or imported subclass of it."""
    import_modules("lit_models")
    by_name = {candidate.__qualname__: candidate for candidate in (base, *subclasses(base))}
    name = checkpoint.module.class_name
    if name not in by_name:
        raise ModelError(f"{path} is of a {name}, which is not a {base.__name__}, or has not been imported.")
    return by_name[name]


class _MappedCheckpointIO(TorchCheckpointIO):
    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return torch.load(path, map_location="cpu", weights_only=True, mmap=True)


def map_checkpoints(trainer: Trainer) -> None:
    """Have a trainer map a local checkpoint. Lightning reads all of it, and two thirds are the optimiser's state."""
    if type(trainer.strategy.checkpoint_io) is TorchCheckpointIO:
        trainer.strategy.checkpoint_io = _MappedCheckpointIO()


@contextmanager
def held_open(path: Path) -> Iterator[Path]:
    """Give a name under which a checkpoint stays the same, even if a live run replaces the file meanwhile."""
    if not path.is_file():
        raise ModelError(f"{path}: no such checkpoint file.")
    with ExitStack() as closing:
        with _reading(path):
            file = closing.enter_context(path.open("rb"))
        held = Path(f"/proc/{os.getpid()}/fd/{file.fileno()}")
        if not held.is_file():  # Only Linux has names for open files.
            copy = closing.enter_context(tempfile.NamedTemporaryFile(suffix=".ckpt"))
            shutil.copyfileobj(file, copy)
            copy.flush()
            held = Path(copy.name)
        try:
            yield held
        except ModelError as error:
            raise type(error)(str(error).replace(str(held), str(path))) from None
