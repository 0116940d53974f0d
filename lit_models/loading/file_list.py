"""The list of what lit-text has written into a folder. Every other file there is the user's."""

import hashlib
import json
import logging
import re
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path, PurePosixPath

log = logging.getLogger(__name__)

LIST_NAME = ".lit-text-files"
"""Holds JSON Lines, each with a file's `name` and a `sha256` that lit-text has given it."""

# Logs grow after they are listed, and checkpoints are too large to hash at every save.
_KNOWN_BY_NAME = re.compile(r"metrics\.jsonl|run\.json|(checkpoints|checkpoints-former|tensorboard|profile)/.+")


def file_hash(path: Path) -> str:
    """Return the SHA-256 of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_in(folder: Path) -> list[str]:
    """Return the names of all files and links below a folder, relative to it."""
    paths = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path.relative_to(folder).as_posix() for path in paths)


@dataclass(frozen=True)
class Mirror:
    """A remote folder, and the local copy that is worked on. The copy may lack some of its files.

    Attributes:
        has_file: Returns whether the remote folder has a file of this name.
    """

    url: str
    local_copy: Path
    has_file: Callable[[str], bool]


_active_mirrors: list[Mirror] = []


@contextmanager
def mirrored(mirror: Mirror) -> Iterator[None]:
    """Have the files that are moved aside in a local copy get names that are free in the remote folder too."""
    _active_mirrors.append(mirror)
    try:
        yield
    finally:
        _active_mirrors.remove(mirror)


def _is_free(path: Path) -> bool:
    for mirror in _active_mirrors:
        if path.is_relative_to(mirror.local_copy) and mirror.has_file(path.relative_to(mirror.local_copy).as_posix()):
            return False
    return not path.exists()


def kept_name(folder: Path, name: str, taken: Container[str] = ()) -> str:
    """Return a free name in a folder for a file that is moved aside, such as `README.kept.md`."""
    path = PurePosixPath(name)
    infixes = ("kept" if number == 1 else f"kept-{number}" for number in count(1))
    new_names = (str(path.with_name(f"{path.stem}.{infix}{path.suffix}")) for infix in infixes)
    return next(new_name for new_name in new_names if new_name not in taken and _is_free(folder / new_name))


def _shown(path: Path) -> str:
    """Return the name that the user knows a file by. In a local copy that is its URL."""
    for mirror in _active_mirrors:
        if path.is_relative_to(mirror.local_copy):
            return f"{mirror.url}/{path.relative_to(mirror.local_copy).as_posix()}"
    return str(path)


class FileList:
    """Tells the files that lit-text wrote from those that the user has added or edited.

    Lines are only ever appended, and before the file that they describe is put in place. A kill then cannot make one
    of our files look like the user's, and two commands can add to the list at once.

    Args:
        folder: The folder that the list is in.
        without_list: Returns the names of our files in a folder that was stored without a list.
    """

    def __init__(self, folder: Path, without_list: Callable[[], Iterable[str]] = tuple) -> None:
        self.folder = folder
        self.path = folder / LIST_NAME
        self._without_list = without_list

    def _hashes(self) -> dict[str, set[str | None]]:
        """Return the hashes that are listed for each name. A hash of None matches any content."""
        if not self.path.exists():
            return {name: {None} for name in self._without_list()}
        hashes: dict[str, set[str | None]] = {}
        for line in self.path.read_bytes().splitlines():
            try:
                entry = json.loads(line)
                name = PurePosixPath(entry["name"])
                if not name.is_absolute() and ".." not in name.parts:
                    hashes.setdefault(entry["name"], set()).add(entry["sha256"])
            except (ValueError, TypeError, KeyError):
                continue  # A kill has left this line incomplete.
        return hashes

    def names(self) -> set[str]:
        """Return the names of all files that lit-text has written here, whatever has become of them."""
        return set(self._hashes())

    def is_unchanged(self, name: str) -> bool:
        """Return whether lit-text wrote this file, and nobody has edited it since."""
        return self._matches(name, self._hashes().get(name, set()))

    def _matches(self, name: str, hashes: set[str | None]) -> bool:
        path = self.folder / name
        if not hashes or not path.is_file():
            return False
        return None in hashes or file_hash(path) in hashes

    def _line(self, name: str, content: Path) -> str:
        is_hashed = content.is_file() and not _KNOWN_BY_NAME.fullmatch(name)
        digest = file_hash(content) if is_hashed else None
        return json.dumps({"name": name, "sha256": digest}) + "\n"

    def add(self, name: str, content: Path | None = None) -> None:
        """List a file. `content` is where its bytes are, if it is not in its place yet."""
        lines = []
        if self.path.exists():
            listed = self.path.read_text(errors="replace")
        else:
            listed = ""
            lines = [self._line(old_name, self.folder / old_name) for old_name in self._without_list()]
        line = self._line(name, content or self.folder / name)
        if line in listed:
            return
        if listed and not listed.endswith("\n"):  # A kill has left the last line incomplete.
            lines.append("\n")
        lines.append(line)
        with self.path.open("a") as file:
            file.write("".join(lines))

    def place_aside(self, name: str, taken: Container[str] = ()) -> str:
        """Return a free name for a file of the user's that is in the way, and tell the user. The caller moves it."""
        new_name = kept_name(self.folder, name, taken)
        reason = "has been edited" if name in self.names() else "was not written by lit-text"
        log.info("%s %s, so it is kept as %s.", _shown(self.folder / name), reason, _shown(self.folder / new_name))
        return new_name

    def latest_lines(self) -> str:
        """Return the text of the list with only the last line for each file."""
        lines = {json.loads(line)["name"]: line for line in self.path.read_text().splitlines(keepends=True)}
        return "".join(lines.values())

    def remove(self, names: Iterable[str]) -> None:
        """Delete those of the files that are ours. Edited ones are moved aside, and the user's own stay."""
        hashes = self._hashes()
        for name in names:
            path = self.folder / name
            if name not in hashes or not path.is_file():
                continue
            if self._matches(name, hashes[name]):
                path.unlink()
            else:
                path.rename(self.folder / self.place_aside(name))

    def clear(self) -> None:
        """Remove all our files, and then the list."""
        self.remove(sorted(self.names()))
        self.path.unlink(missing_ok=True)
