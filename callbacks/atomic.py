"""Writing a file so that a kill leaves either the old one or the new one."""

import ctypes
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from safetensors import SafetensorError

from callbacks.errors import SaveError


def partial_path(path: Path) -> Path:
    """Where `path` is written first. It is a sibling, since a rename is atomic only within a file system."""
    return path.with_name(f".{path.name}.partial")


def save_error(path: Path, error: BaseException) -> SaveError:
    """The error to raise for a failed write."""
    # torch.save hides a full disk behind an error of its own.
    cause = error.__context__ if isinstance(error.__context__, OSError) else error
    reason = getattr(cause, "strerror", None) or str(cause)
    return SaveError(
        f"Cannot write {path}: {reason}. The files from before are whole. "
        "Free some space or mend the permissions, and run the same command again."
    )


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of `path` once it is whole and on the disk."""
    partial = partial_path(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except (OSError, RuntimeError) as error:
        raise save_error(path, error) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    """Replace a text file."""
    with replacing(path) as file:
        file.write(text.encode())


def copy_file(source: Path, path: Path) -> None:
    """Replace `path` by a copy. A hard link would be quicker, but one fault would then spoil both."""
    with source.open("rb") as original, replacing(path) as file:
        shutil.copyfileobj(original, file, 2**22)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two names in one step, where the system can: Linux, on most local file systems."""
    here, exchange = -100, 2  # AT_FDCWD and RENAME_EXCHANGE.
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    return rename is not None and rename(here, bytes(first), here, bytes(second), exchange) == 0


@contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """Give an empty folder that takes the place of `path` once it is filled."""
    partial, old = partial_path(path), path.with_name(f".{path.name}.old")
    try:
        for leftover in (partial, old):
            shutil.rmtree(leftover, ignore_errors=True)
        partial.mkdir(parents=True)
        yield partial
        if not _exchange(partial, path):
            if path.exists():
                path.rename(old)
            partial.rename(path)
        shutil.rmtree(old, ignore_errors=True)
    except (OSError, SafetensorError) as error:
        raise save_error(path, error) from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)
