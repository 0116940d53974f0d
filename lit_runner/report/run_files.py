"""Reads the files of a run folder, local or behind a URL, without locking or changing it."""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import fsspec

from lit_runner.errors import UsageError


class RunFiles:
    """The files in a local or remote run folder, by their names within it."""

    def __init__(self, folder: str) -> None:
        self._file_system, self.root = fsspec.url_to_fs(folder, use_listings_cache=False)

    def exists(self, name: str) -> bool:
        return self._file_system.exists(f"{self.root}/{name}")

    def read(self, name: str) -> bytes:
        return self._file_system.cat_file(f"{self.root}/{name}")

    def names_in(self, subfolder: str) -> list[str]:
        if not self.exists(subfolder):
            return []
        paths = self._file_system.ls(f"{self.root}/{subfolder}", detail=False)
        return [posixpath.basename(path) for path in paths]

    def file_names_in(self, subfolder: str) -> list[str]:
        """Return the names of a subfolder's own files, without the folders in it."""
        return [
            name for name in self.names_in(subfolder) if self._file_system.isfile(f"{self.root}/{subfolder}/{name}")
        ]

    def download(self, name: str, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file_system.get_file(f"{self.root}/{name}", str(path))


@contextmanager
def read_errors_as_usage(name: str) -> Iterator[None]:
    """Turn whatever goes wrong in reading a run's files into one line."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:  # Each file system raises its own client's errors, and YAML and JSON theirs.
        reason = " ".join(str(error).split())
        raise UsageError(f"Cannot read the run in {name} ({type(error).__name__}: {reason[:200]}).") from None
