"""Writing a file or a folder so that a kill leaves the old one or the new one, and the user loses nothing."""

import ctypes
import fcntl
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from safetensors import SafetensorError

from callbacks.errors import SaveError
from lit_models.loading.file_list import LIST_NAME, FileList, files_in

STANDARD_OUTPUT = Path("-")

# From Linux's fcntl.h and fs.h.
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2

_active_lists: list[tuple[FileList, Callable[[str], bool]]] = []


@contextmanager
def listing(files: FileList, is_covered: Callable[[str], bool]) -> Iterator[None]:
    """Keep a folder's list of files up to date, for what this module writes there while the context lasts.

    Only files that are on the list are then replaced or removed. `is_covered` says which names this holds for.
    """
    _active_lists.append((files, is_covered))
    try:
        yield
    finally:
        _active_lists.pop()


def _covering_list(path: Path) -> tuple[FileList | None, str]:
    """Return the active list that covers a path, if any, and the path's name in it."""
    for files, is_covered in _active_lists:
        as_given = os.path.relpath(path, files.folder)
        through_links = os.path.relpath(path.parent.resolve() / path.name, files.folder.resolve())
        for name in (as_given, through_links):
            if is_covered(name):
                return files, name
    return None, ""


def partial_path(path: Path) -> Path:
    """Return where `path` is written first. It is a sibling, since a rename is atomic only within a file system."""
    return path.with_name(f".{path.name}.partial")


def save_error(path: Path, error: BaseException) -> SaveError:
    """Return the error to raise for a failed write."""
    # torch.save hides a full disk behind an error of its own.
    cause = error.__context__ if isinstance(error.__context__, OSError) else error
    reason = getattr(cause, "strerror", None) or str(cause)
    return SaveError(
        f"Cannot write {path}: {reason}. The files from before are whole. "
        "Free some space or mend the permissions, and run the same command again."
    )


def is_standard_output(path: Path) -> bool:
    """Return whether a path is `-`, or another name for this process's standard output."""
    try:
        return path == STANDARD_OUTPUT or os.path.samestat(path.stat(), os.fstat(1))
    except OSError:
        return False


def is_stream(path: Path) -> bool:
    """Return whether a path is standard output, a pipe or a device. Those are written to, and never replaced."""
    return is_standard_output(path) or (path.exists() and not path.is_file() and not path.is_dir())


def take_turn(file: IO[bytes]) -> None:
    """Wait until no other command has locked this file. The lock lasts until the file is closed."""
    with suppress(OSError):  # Some network file systems have no locks.
        fcntl.flock(file, fcntl.LOCK_EX)


def _is_still_at(file: IO[bytes], path: Path) -> bool:
    """Return whether `path` still names this open file."""
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False


@contextmanager
def _scratch_file(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that one command at a time can hold. It is deleted afterwards, unless it has been renamed."""
    while True:
        # It is not emptied on opening, since another command may be writing it.
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
            take_turn(file)
            if not _is_still_at(file, path):
                continue  # The command that held it before has renamed or deleted it.
            try:
                yield file
            finally:
                if _is_still_at(file, path):
                    path.unlink()
            return


def _copy_permissions(old: Path, new: Path) -> None:
    """Give a replacement the mode and the owner of the original, as far as this user and file system may."""
    with suppress(OSError):
        original = old.stat()
        new.chmod(stat.S_IMODE(original.st_mode))
        os.chown(new, -1, original.st_gid)
        os.chown(new, original.st_uid, -1)


@contextmanager
def _replacing_file(path: Path) -> Iterator[IO[bytes]]:
    files, name = _covering_list(path)
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_path(target)
    with _scratch_file(partial) as file:
        if partial.stat().st_size:  # A kill has left it behind.
            file.truncate(0)
        _copy_permissions(target, partial)
        yield file
        file.flush()
        os.fsync(file.fileno())
        if files is not None:
            _keep_if_edited(files, name, target)
            files.add(name, partial)
        partial.replace(target)


def _keep_if_edited(files: FileList, name: str, target: Path) -> None:
    """Move the file that is about to be replaced aside, if it is the user's. A link to it stays in its place."""
    if target.is_file() and not files.is_unchanged(name):
        shutil.move(target, files.folder / files.place_aside(name))


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of `path` once it is whole and on the disk.

    If `path` is a link, its target is replaced. Two commands that write one path take turns.
    """
    try:
        if is_standard_output(path):
            with open(1, "wb", closefd=False) as file:
                yield file
        elif is_stream(path):
            with path.open("wb") as file:
                yield file
        else:
            with _replacing_file(path) as file:
                yield file
    except BrokenPipeError:
        raise  # The reader, such as head, has seen enough.
    except (OSError, RuntimeError) as error:
        raise save_error(path, error) from error


def write_text(path: Path, text: str) -> None:
    """Replace a text file."""
    with replacing(path) as file:
        file.write(text.encode())


def copy_file(source: Path, path: Path) -> None:
    """Replace `path` by a copy. A hard link would be quicker, but one fault would then spoil both."""
    with source.open("rb") as original, replacing(path) as file:
        shutil.copyfileobj(original, file, 2**22)


def remove(path: Path) -> None:
    """Delete a file, unless its folder's list shows that it is the user's."""
    files, name = _covering_list(path)
    if files is None:
        path.unlink(missing_ok=True)
    else:
        files.remove([name])


def _exchange(first: Path, second: Path) -> bool:
    """Swap two names in one step, and return whether that worked. It does on Linux, on most local file systems."""
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)
    if renameat2 is None:
        return False
    return renameat2(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0


def _link_or_copy(source: Path, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, path, follow_symlinks=False)
    except OSError:  # Not every file system has hard links.
        shutil.copy2(source, path, follow_symlinks=False)


def _carry_over(old: FileList, new_folder: Path) -> None:
    """List the files of a new folder, and add those of the old one that the user has added or edited."""
    written = files_in(new_folder)
    for name in written:
        FileList(new_folder).add(name)
        _copy_permissions(old.folder / name, new_folder / name)
    listed_before = old.names()
    for name in files_in(old.folder):
        # Python makes its caches again, and SageMaker's markers come and go while it uploads.
        is_temporary = "__pycache__/" in name or ".sagemaker-upload" in name
        if name == LIST_NAME or is_temporary or old.is_unchanged(name):
            continue
        is_in_the_way = name in listed_before or (new_folder / name).exists()
        kept_name = old.place_aside(name, taken=written) if is_in_the_way else name
        _link_or_copy(old.folder / name, new_folder / kept_name)
    _copy_permissions(old.folder, new_folder)


def _move_into_place(partial: Path, target: Path, replaced: Path) -> None:
    """Give a filled folder its real name. Where that takes two renames, the old folder waits at `replaced`."""
    if not _exchange(partial, target):
        if target.exists():
            target.rename(replaced)
        partial.rename(target)
    shutil.rmtree(replaced, ignore_errors=True)


@contextmanager
def replacing_folder(path: Path, without_list: Callable[[], Iterable[str]] = tuple) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `path` once it is filled. The user's files stay.

    `without_list` names the files that are not the user's, for an old folder that has no list. See `FileList`.
    """
    target = path.resolve()
    partial = partial_path(target)
    replaced = target.with_name(f".{target.name}.old")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with _scratch_file(target.with_name(f".{target.name}.lock")):
            if replaced.exists() and not target.exists():  # A kill fell between the two renames of a move.
                replaced.rename(target)
            for leftover in (partial, replaced):
                shutil.rmtree(leftover, ignore_errors=True)
            try:
                partial.mkdir()
                yield partial
                _carry_over(FileList(path, without_list), partial)
                _move_into_place(partial, target, replaced)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    except (OSError, SafetensorError) as error:
        raise save_error(path, error) from error
