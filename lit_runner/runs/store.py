"""The files of a run folder behind an fsspec URL."""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import fsspec

from callbacks import SaveError
from lit_runner.errors import UsageError

_OBJECT_STORE_PROTOCOLS = ("s3", "s3a", "gs", "gcs", "abfs", "az")


@contextmanager
def store_errors_as(error_class: type[Exception], *, folder_name: str, advice: str) -> Iterator[None]:
    """Turn whatever a store's client raises into one of our errors, with a message of one line."""
    try:
        yield
    except (UsageError, SaveError):
        raise
    except Exception as error:  # Each file system raises its own client's errors.
        cause = f"{type(error).__name__}: {error}"
        raise error_class(f"Cannot reach the run folder {folder_name} ({cause}). {advice}") from None


class Store:
    """Reads and writes the files below one URL, by their names relative to it. Nothing is cached."""

    def __init__(self, url: str) -> None:
        self._file_system, self._root = fsspec.url_to_fs(
            url.rstrip("/"), skip_instance_cache=True, use_listings_cache=False
        )
        protocol = url.partition("://")[0]
        self._is_object_store = protocol in _OBJECT_STORE_PROTOCOLS

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}"

    def create_folder(self) -> None:
        """Create the folder. An object store needs none, and would make a bucket out of a typing mistake."""
        if not self._is_object_store:
            self._file_system.makedirs(self._root, exist_ok=True)

    def names(self) -> list[str]:
        """Return the names of all files, but for those that would lead out of a local copy."""
        names = []
        for path in self._file_system.find(self._root):
            name = path.removeprefix(self._root).lstrip("/")
            is_folder_marker = name.endswith("/")
            if not is_folder_marker and ".." not in name.split("/"):
                names.append(name)
        return names

    def exists(self, name: str) -> bool:
        return self._file_system.exists(self._path(name))

    def read(self, name: str) -> bytes | None:
        """Return a file's content, or None if there is no such file."""
        try:
            return self._file_system.cat_file(self._path(name))
        except FileNotFoundError:
            return None

    def write(self, name: str, content: bytes) -> None:
        self._file_system.pipe_file(self._path(name), content)

    def remove(self, name: str) -> None:
        self._file_system.rm_file(self._path(name))

    def download(self, name: str, local_path: Path) -> None:
        self._file_system.get_file(self._path(name), str(local_path))

    def upload(self, name: str, local_path: Path) -> None:
        """Upload a file so that it appears whole or not at all. An object store does that by itself."""
        target = self._path(name)
        if self._is_object_store:
            self._file_system.put_file(str(local_path), target)
            return
        partial = f"{target}.partial"
        self._file_system.makedirs(posixpath.dirname(target), exist_ok=True)
        self._file_system.put_file(str(local_path), partial)
        self._file_system.mv(partial, target)
