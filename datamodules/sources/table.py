"""Defines what every format is read from, with which options, and into what."""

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
from datamodules.sources.text import TextFile

_DELIMITERS_BY_NAME = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "bar": "|", "space": " "}


def without_compression(name: str) -> str:
    """Return a file's name without a suffix such as `.gz`, and without a link's query."""
    if name.startswith(("http://", "https://")):
        name = name.partition("?")[0]
    return re.sub(r"\.(gz|gzip|bz2|xz|zst|zstd)$", "", name, flags=re.IGNORECASE)


class Row(NamedTuple):
    """Holds one row of a file, before its columns are chosen.

    Attributes:
        line: The number of the line or the row where it begins, counted from 1. Messages name the row by it.
        cells: Its cells, as a list by position or as a dictionary by column name.
        fault: Why the row could not be parsed, or `None` if it could. A row with a fault is a bad row.
        group: A text that it shares with the other rows of its document or conversation, so that a hold-out keeps them
            together. By default it is in no group.
        task: The id of the annotation task that the row is from, if an export may have several rows for one task.
    """

    line: int
    cells: list[Any] | dict[str, Any]
    fault: str | None = None
    group: str = ""
    task: str = ""


@dataclass
class Table:
    """An open file.

    Attributes:
        rows: All of its rows. Where cells go by position, a title and a header may be among the first.
        format_name: The format in words, such as "comma-separated".
        unit: What `Row.line` counts.
        is_plain_text: Each row is one text, and there are no columns to choose from.
        class_names: The declared order of classes, by column.
        column_choice: Describes the cells that a layout has chosen itself, and has keyed by role.
        layout_columns: The column that a layout names for each role. The user's own choice goes first.
        template: The template that a layout brings for the input. The user's own goes first.
        bookkeeping: The names of the columns that a tool has added for itself.
        has_tasks: Whether several rows may be annotations of one task, which `Row.task` then names.
        has_layout: Whether a `TableLayout` has made these rows from a tool's.
        text_file: The text that the rows are read from, unless the format is a binary one.
    """

    rows: Iterator[Row]
    format_name: str
    unit: str = "line"
    is_plain_text: bool = False
    class_names: dict[str, list[str]] = field(default_factory=dict)
    column_choice: str | None = None
    layout_columns: dict[str, str] = field(default_factory=dict)
    template: str | None = None
    bookkeeping: tuple[str, ...] = ()
    has_tasks: bool = False
    has_layout: bool = False
    text_file: TextFile | None = None


@dataclass(frozen=True)
class TrainingFile:
    """Holds what is known of the training file. A later file may be like it, or not."""

    encoding: str | None = None
    delimiter: str | None = None
    sheet: str | None = None
    column_count: int | None = None
    header: bool | None = None
    offsets: str | None = None


def _check_encoding(encoding: str) -> None:
    try:
        "".encode(codecs.lookup(encoding).name)  # `lookup` alone accepts codecs such as base64, which are not for text.
    except LookupError:
        raise DataError(f"--data.encoding {encoding} is not a text encoding. Try utf-16 or cp1252.") from None


def _parse_delimiter(given: str) -> str:
    delimiter = _DELIMITERS_BY_NAME.get(given, given)
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise DataError(f"--data.delimiter takes one character, or tab, comma, semicolon or bar; not {delimiter!r}.")
    return delimiter


def _check_template(template: str) -> None:
    try:
        Template(template)
    except ValueError as error:
        raise DataError(f"--data.input_template {error}.") from None


@dataclass(frozen=True)
class ReadOptions:
    """Holds the user's options for reading. What is None is inferred from the file.

    Attributes:
        record_layouts: Whether `RecordLayout`s apply. A model that was trained before they did must keep its rows.
        history_tokens: How many tokens of a conversation the model can see. None keeps all of it with each turn.
        finds_groups: Whether a passage, a document or a conversation makes its rows a group.
        offsets: What the offsets of spans count.
        unlabelled: The labels that mean that a row has none.
        has_pairs: Whether each row has a second text. It is False once the reading of the input is settled otherwise.
        like: For a later file, what to try where its own content does not tell.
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
    finds_groups: bool = True
    offsets: str | None = None
    unlabelled: tuple[str, ...] = ()
    has_pairs: bool | None = None
    like: TrainingFile = TrainingFile()

    def for_later_file(self, inherited: Collection[str], column_count: int | None) -> Self:
        """Return the options for a file other than the training file, for which the `inherited` ones were given.

        Those are unset. An encoding, a delimiter, a sheet, a header and offsets stay as hints in `like`.
        """
        changes: dict[str, Any] = {}
        hints = {}
        for name in ("encoding", "delimiter", "sheet", "header", "offsets"):
            if name in inherited:
                hints[name] = getattr(self, name)
                changes[name] = None
        if "trust_pickle" in inherited:
            changes["trust_pickle"] = False
        return replace(self, like=TrainingFile(column_count=column_count, **hints), **changes)

    @classmethod
    def checked(cls, encoding: str | None, delimiter: str | None, **others: Any) -> Self:
        """Make the options from what a user wrote, and raise if one cannot be used."""
        if encoding is not None:
            _check_encoding(encoding)
        if delimiter is not None:
            delimiter = _parse_delimiter(delimiter)
        if others.get("template") is not None:
            _check_template(others["template"])
        return cls(encoding=encoding, delimiter=delimiter, **others)


@dataclass
class Shard:
    """One part of a source: a file on this machine, a split of a `datasets` data set, or plain rows.

    Attributes:
        name: What messages call it.
        is_stored: Whether the data set is as its files hold it, so that their hashes stand for its content.
    """

    name: str
    path: Path | None = None
    dataset: Any = None
    rows: list[Any] | None = None
    is_stored: bool = False

    @property
    def suffix(self) -> str:
        """The suffix that names the format, in lower case: `.csv` for `a.CSV.gz`."""
        return Path(without_compression(self.name)).suffix.lower()

    def digest(self, cache_dir: Path) -> str:
        """Return a hash of the content."""
        if self.path is not None:
            return file_digest(self.path, cache_dir)
        if self.rows is not None:
            return _rows_digest(self.rows)
        if self.is_stored:
            return _stored_dataset_digest(self.dataset, cache_dir)
        # The files of a program's data set do not show what it has selected or shuffled, and there may be none.
        return _dataset_content_digest(self.dataset)


def _rows_digest(rows: list[Any]) -> str:
    digest = hashlib.sha256(b"False")  # The hashes of rows have always begun so, and caches are named by them.
    for row in rows:
        digest.update(ascii(row).encode())
    return digest.hexdigest()


def _stored_dataset_digest(dataset: Any, cache_dir: Path) -> str:
    file_digests = [file_digest(Path(file["filename"]), cache_dir) for file in dataset.cache_files]
    # A slice such as train[:10%] has the files of the whole split.
    first_and_last = [dataset[0], dataset[-1]] if len(dataset) else []
    identity = repr((file_digests, len(dataset), first_and_last))
    return hashlib.sha256(identity.encode()).hexdigest()


def _dataset_content_digest(dataset: Any) -> str:
    digest = hashlib.sha256(repr(dataset.features).encode())
    for table in dataset.with_format("arrow").iter(4096):
        for batch in table.combine_chunks().to_batches():
            digest.update(batch.serialize())
    return digest.hexdigest()
