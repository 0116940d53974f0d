"""Recognises data that has a folder for each class, with a file for each text."""

import posixpath
from collections.abc import Sequence
from statistics import mode

from datamodules.errors import DataError
from datamodules.plural import counted
from datamodules.sources.formats import open_table
from datamodules.sources.record import ReadReport
from datamodules.sources.roles import Role
from datamodules.sources.split_names import split_of
from datamodules.sources.table import ReadOptions, Shard
from datamodules.sources.text_formats import ONE_COLUMN

_SAMPLED_FILES = 20
_UNLABELLED_FOLDERS = ("unsup", "unlabeled", "unlabelled")


def class_of(shard: Shard) -> str:
    """Return the name of the folder that a file is in."""
    return posixpath.basename(posixpath.dirname(shard.name))


def class_files(shards: Sequence[Shard], options: ReadOptions, roles: Sequence[Role]) -> list[Shard]:
    """Return the shards that are one text each, in the folder of their class. There are none if they are tables."""
    if not _needs_text_and_class(roles):
        return []
    if options.delimiter or any(role.given is not None for role in roles):
        return []

    files = _labelled_text_files(shards)
    if len(files) <= len(shards) / 4:
        return []
    classes = {class_of(file) for file in files}
    if len(classes) == 1 and not _is_in_split_folder(files[0]):
        return []

    stride = max(1, len(files) // _SAMPLED_FILES)
    sample = files[::stride]
    prose_count = sum(_is_prose(file, options, roles) for file in sample)
    return files if prose_count > len(sample) / 2 else []


def _needs_text_and_class(roles: Sequence[Role]) -> bool:
    if len(roles) != 2:
        return False
    target = roles[1]
    return target.classes and not target.optional and target.holds != "tags"


def _is_named_like_text(shard: Shard) -> bool:
    return shard.suffix in ("", ".txt", ".md") or shard.suffix[1:].isdigit()


def _depth(shard: Shard) -> int:
    return shard.name.count("/")


def _labelled_text_files(shards: Sequence[Shard]) -> list[Shard]:
    """Return the text files that lie as deep as most do, but for those in a folder of unlabelled texts."""
    files = [shard for shard in shards if shard.path and _is_named_like_text(shard)]
    if not files:
        return []
    usual_depth = mode(_depth(file) for file in files)
    return [file for file in files if _depth(file) == usual_depth and class_of(file) not in _UNLABELLED_FOLDERS]


def _is_in_split_folder(shard: Shard) -> bool:
    """Return whether the folder above a file's class is named for a split, as in `train/good/1.txt`."""
    class_folder = posixpath.dirname(shard.name)
    folder_above = posixpath.basename(posixpath.dirname(class_folder))
    return bool(split_of(folder_above))


def _is_prose(shard: Shard, options: ReadOptions, roles: Sequence[Role]) -> bool:
    try:
        return open_table(shard, options, roles, ReadReport(), is_predicting=False).format_name == ONE_COLUMN
    except DataError:  # Such as two delimiters that fit equally well.
        return True


def report_class_folders(files: list[Shard], shards: Sequence[Shard], report: ReadReport) -> None:
    """Describe the `files` that were read, and warn of the other `shards`."""
    folder = posixpath.dirname(posixpath.dirname(files[0].name)) or "."
    report.files.append(f"{folder} (a folder for each class): {counted(len(files), 'file')} of one text each")
    unread = {shard.name for shard in shards} - {file.name for file in files}
    if unread:
        report.warnings.append(f"Left out {len(unread):,} file(s) in no class's folder, such as {min(unread)}.")
