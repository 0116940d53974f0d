"""The shapes that every file format is read into."""

import codecs
import hashlib
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from datamodules.encoding.template import Template
from datamodules.errors import DataError
from datamodules.sources.checksums import file_digest

MAX_CELL = 16 * 2**20
"""The most characters in one cell, or in one line of plain text."""
MAX_ROW = 2 * MAX_CELL
"""The most characters in one line of a table, or in one JSON record."""


def without_compression(name: str) -> str:
    """A file's name without a suffix such as `.gz`, and without a link's query."""
    name = name.partition("?")[0] if name.startswith(("http://", "https://")) else name
    return re.sub(r"\.(gz|gzip|bz2|xz|zst|zstd)$", "", name, flags=re.IGNORECASE)


class Row(NamedTuple):
    """Cells by position, or by key for JSON objects. A row with a `fault` could not be parsed."""

    line: int
    cells: list[Any] | dict[str, Any]
    fault: str | None = None


@dataclass
class Table:
    """An open file.

    Attributes:
        rows: All of them. Where cells go by position, a title and a header may be among the first.
        form: The format in words, such as "comma-separated, UTF-8".
        unit: What `Row.line` counts.
        plain: Each row is one text, and there are no columns to choose from.
        class_names: The declared order of classes, by column.
        placed: Where a layout has found the cells itself, and keys them by role: its choice, in words.
        columns: The column of each role, by its layout. The user's own choice goes first.
        template: The one that builds its input, likewise.
    """

    rows: Iterator[Row]
    form: str
    unit: str = "line"
    plain: bool = False
    class_names: dict[str, list[str]] = field(default_factory=dict)
    placed: str | None = None
    columns: dict[str, str] = field(default_factory=dict)
    template: str | None = None


@dataclass(frozen=True)
class TrainingFile:
    """What the user has said of the training file. A later file may be like it, or not."""

    encoding: str | None = None
    delimiter: str | None = None
    sheet: str | None = None
    column_count: int | None = None


@dataclass(frozen=True)
class ReadOptions:
    """What the user has settled, and so need not be inferred.

    Attributes:
        record_layouts: False for a model that was trained before they were read, whose rows must stay as they were.
        history_tokens: How many tokens of a conversation the model can see. None keeps all of it with each turn.
        like: For a later file: what to try where its own content does not tell.
    """

    encoding: str | None = None
    delimiter: str | None = None
    header: bool | None = None
    sheet: str | None = None
    skip_bad_rows: bool = False
    trust_pickle: bool = False
    template: str | None = None
    record_layouts: bool = True
    history_tokens: int | None = None
    like: TrainingFile = TrainingFile()

    def for_later_file(self, inherited: Collection[str], column_count: int | None) -> Self:
        """Take back the `inherited` options, which were given for the training file."""
        hints = {name: getattr(self, name) for name in ("encoding", "delimiter", "sheet") if name in inherited}
        unset: dict[str, Any] = dict.fromkeys(hints)
        if "header" in inherited:
            unset["header"] = None
        if "trust_pickle" in inherited:
            unset["trust_pickle"] = False
        return replace(self, like=TrainingFile(column_count=column_count, **hints), **unset)

    @classmethod
    def checked(cls, encoding: str | None, delimiter: str | None, **others: Any) -> Self:
        """The options as a user may write them."""
        try:
            "".encode(codecs.lookup("utf-8" if encoding is None else encoding).name)
        except LookupError:
            raise DataError(f"--data.encoding {encoding} is not a text encoding. Try utf-16 or cp1252.") from None
        by_name = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "bar": "|", "space": " "}
        delimiter = by_name.get(delimiter or "", delimiter)
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
            raise DataError(
                f"--data.delimiter takes one character, or tab, comma, semicolon or bar; not {delimiter!r}."
            )
        try:
            _ = others.get("template") is None or Template(others["template"])
        except ValueError as error:
            raise DataError(f"--data.input_template {error}.") from None
        return cls(encoding, delimiter, **others)


@dataclass
class Shard:
    """A file on this machine, a split of a `datasets` data set, or plain rows, with its name for messages."""

    name: str
    path: Path | None = None
    dataset: Any = None
    rows: list[Any] | None = None
    is_stored: bool = False
    """Whether the data set is as its files hold it."""

    @property
    def suffix(self) -> str:
        """The suffix that names the format, in lower case: `.csv` for `a.CSV.gz`."""
        return Path(without_compression(self.name)).suffix.lower()

    def digest(self, cache_dir: Path) -> str:
        if self.path is not None:
            return file_digest(self.path, cache_dir)
        if self.is_stored:
            files = [file_digest(Path(each["filename"]), cache_dir) for each in self.dataset.cache_files]
            # A slice such as train[:10%] has the files of the whole split.
            ends = [self.dataset[0], self.dataset[-1]] if len(self.dataset) else []
            return hashlib.sha256(repr((files, len(self.dataset), ends)).encode()).hexdigest()
        # The files of a program's data set do not show what it has selected or shuffled, and there may be none.
        parts = self.rows if self.rows is not None else self.dataset.with_format("arrow").iter(4096)
        digest = hashlib.sha256(repr(self.dataset is not None and self.dataset.features).encode())
        for part in parts:
            digest.update(ascii(part).encode() if self.rows is not None else _content(part))
        return digest.hexdigest()


def _content(table: Any) -> bytes:
    return b"".join(batch.serialize() for batch in table.combine_chunks().to_batches())
