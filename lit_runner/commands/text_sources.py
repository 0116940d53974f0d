"""Options and reading for the commands that take text and no config."""

import logging
from collections.abc import Iterator
from pathlib import Path

from jsonargparse import Namespace

from datamodules import DataError
from datamodules.sources.reader import Reader
from datamodules.sources.roles import DOCUMENT_NAMES, Role
from datamodules.sources.splits import Sources
from datamodules.sources.table import ReadOptions
from datamodules.tokens.cache import default_cache_dir
from datamodules.tokens.split import reading_warnings
from lit_runner.commands.parser import CommandParser

log = logging.getLogger(__name__)

_MAX_FILES_SHOWN = 5
# The type and the help of each option.
_DATA_OPTIONS = {
    "input_column": (
        int | str | None,
        "The column of the texts, by its name or its position from 0. By default it is inferred.",
    ),
    "target_column": (int | str | None, "A second column of texts to read, such as the translations."),
    "cache_dir": (str | None, "The folder that downloads are kept in. By default it is the same as for `fit`."),
    "encoding": (str | None, "The text encoding of the files, such as `cp1252`. By default it is inferred."),
    "delimiter": (str | None, "The character between the columns of a table. By default it is inferred."),
    "header": (bool | None, "Whether a table's first row has the names of its columns. By default that is inferred."),
    "sheet": (str | None, "The name of the sheet to read, in an Excel workbook that has several."),
    "skip_bad_rows": (bool, "Skip the rows that cannot be read, and count them. Otherwise such a row is an error."),
    "trust_pickle": (
        bool,
        "Allow pickle files. Loading one can run any code, so use this only for files that you trust.",
    ),
}


class TextParser(CommandParser):
    """A parser with the `--data.` options that say how files are read, under the names that `fit` has for them."""

    def __init__(self, command: str, description: str) -> None:
        super().__init__(command, description)
        for name, (option_type, help_text) in _DATA_OPTIONS.items():
            default = False if option_type is bool else None
            self.add_argument(f"--data.{name}", type=option_type, default=default, help=help_text)


def _build_reader(options: Namespace, both_sides: bool) -> Reader:
    roles = [Role("input", DOCUMENT_NAMES, given=options.input_column, general=both_sides)]
    if both_sides or options.target_column is not None:
        roles.append(Role("target", given=options.target_column, optional=options.target_column is None))
    read_options = ReadOptions.checked(
        encoding=options.encoding,
        delimiter=options.delimiter,
        header=options.header,
        sheet=options.sheet,
        skip_bad_rows=options.skip_bad_rows,
        trust_pickle=options.trust_pickle,
    )
    return Reader(roles, read_options, blank_inputs="skip")


def read_texts(sources: list[str], options: Namespace, both_sides: bool = False) -> Iterator[str]:
    """Yield the texts in the training split of some sources, and then report how they were read.

    Args:
        sources: The sources, as for `--data.train`.
        options: The `--data.` options of a `TextParser`.
        both_sides: Whether to read a table's target column too, as a vocabulary for two languages needs.
    """
    reader = _build_reader(options, both_sides)
    cache_dir = Path(options.cache_dir) if options.cache_dir else default_cache_dir()
    located = Sources({"train": sources}, cache_dir)
    shards = [shard for group in located.shards("train") for shard in group]
    has_targets = False
    for record in reader.records(shards):
        if not isinstance(record.input, str):
            raise DataError(f"{record.place} holds token ids, and this command needs text.")
        yield record.input
        if record.targets:
            has_targets = True
            yield from record.targets

    if both_sides and not has_targets and len(shards) <= 1:
        log.warning(
            "Only one column of one file was read. For both languages, list both files, or give --data.target_column."
        )
    for description in reader.account.files[:_MAX_FILES_SHOWN]:
        log.info("Read %s", description)
    for warning in located.notes("train") + reading_warnings("text", reader.account):
        log.warning("%s", warning)
