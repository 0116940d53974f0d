"""Moves files between a store and its local copy, and remembers which of them are the same in both."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from callbacks import atomic
from lit_runner.runs.store import Store

_Stamp = tuple[int, int]
"""A local file's size and modification time."""


class SyncedFiles:
    """The files that were downloaded or uploaded. `name in files` says whether a file is one of them.

    Args:
        store: The remote folder.
        local_copy: The folder's copy on this machine.
    """

    def __init__(self, store: Store, local_copy: Path) -> None:
        self._store = store
        self._local_copy = local_copy
        # The stamp that each local file had when it was last the same as the store's.
        self._stamps: dict[str, _Stamp] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._stamps

    def _stamp(self, name: str) -> _Stamp:
        status = (self._local_copy / name).stat()
        return status.st_size, status.st_mtime_ns

    def _stamp_file(self, name: str) -> Path:
        return self._local_copy / ".mirrored" / name

    def _remember(self, name: str, stamp: _Stamp) -> None:
        """Remember that the store has this version of a file.

        The stamp goes to disk too. After a kill, nothing in the store tells two checkpoints of one size apart.
        """
        self._stamps[name] = stamp
        atomic.write_text(self._stamp_file(name), repr(stamp))

    def forget_all(self) -> None:
        """Count no file as synced."""
        self._stamps = {}

    def recall(self, names: Iterable[str]) -> None:
        """Count as synced only those of these local files that are unchanged since an earlier command synced them."""
        self.forget_all()
        for name in names:
            stamp = self._stamp(name)
            stamp_file = self._stamp_file(name)
            if stamp_file.is_file() and stamp_file.read_text() == repr(stamp):
                self._stamps[name] = stamp

    def needs_upload(self, name: str) -> bool:
        """Return whether a local file is new, or has changed since it was synced."""
        return self._stamps.get(name) != self._stamp(name)

    def download(self, name: str) -> None:
        """Download a file so that it appears whole or not at all."""
        path = self._local_copy / name
        partial = atomic.partial_path(path)
        partial.parent.mkdir(parents=True, exist_ok=True)
        self._store.download(name, partial)
        partial.replace(path)
        self._remember(name, self._stamp(name))

    def upload(self, name: str) -> None:
        stamp = self._stamp(name)
        self._store.upload(name, self._local_copy / name)
        self._remember(name, stamp)

    def remove_from_store(self, name: str) -> None:
        self._store.remove(name)
        self._stamps.pop(name, None)

    def mirror_deletions(self) -> None:
        """Delete in the store the synced files that are gone from the local copy."""
        deleted_names = [name for name in self._stamps if not (self._local_copy / name).exists()]
        for name in deleted_names:
            with suppress(FileNotFoundError):
                self._store.remove(name)
            del self._stamps[name]
