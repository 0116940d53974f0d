"""The label names that a file in the training folder lists."""

from functools import cached_property

from datamodules.errors import DataError
from datamodules.sources.splits import Sources
from datamodules.sources.text import TextFile


class ListedLabels:
    """Reads a file such as `labels.txt` when its names are first needed.

    Args:
        sources: The sources of the data. The file is looked for in the training folder, and is then no shard.
        file_names: The names that the file may have.
        encoding: Its encoding, or None to infer that.
    """

    def __init__(self, sources: Sources, file_names: tuple[str, ...], encoding: str | None) -> None:
        self._sources = sources
        self._file_names = file_names
        self._encoding = encoding

    @cached_property
    def names(self) -> list[str]:
        """The name on each line, in order. The list is empty if there is no such file."""
        if not self._file_names:
            return []
        file = self._sources.take_aside(self._file_names)
        if file is None or file.path is None:
            return []
        lines = TextFile(file.path, file.name, self._encoding).lines()
        names = [line.strip() for line in lines if line.strip()]
        if len(names) < 2 or len(set(names)) < len(names):
            raise DataError(f"{file.name} names the labels, so it needs at least two lines, and each only once.")
        return names
