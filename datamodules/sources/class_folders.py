"""A folder for each class, with a file for each text."""

import posixpath
from collections import Counter
from collections.abc import Sequence

from datamodules.errors import DataError
from datamodules.sources.formats import open_table
from datamodules.sources.locate import split_of
from datamodules.sources.roles import Role
from datamodules.sources.table import ReadOptions, Shard

_SAMPLED_FILES = 20
_UNLABELLED = ("unsup", "unlabeled", "unlabelled")


def class_of(shard: Shard) -> str:
    """The name of its folder."""
    return posixpath.basename(posixpath.dirname(shard.name))


def class_files(shards: Sequence[Shard], options: ReadOptions, roles: Sequence[Role]) -> list[Shard]:
    """The shards that are one text each, in the folder of their class. Empty where the shards are tables."""
    if len(roles) != 2 or not roles[1].classes or roles[1].optional or roles[1].holds == "tags":
        return []
    texts = [each for each in shards if each.path and (each.suffix in ("", ".txt", ".md") or each.suffix[1:].isdigit())]
    depths = Counter(each.name.count("/") for each in texts)
    depth = max(depths, key=depths.__getitem__, default=0)
    texts = [each for each in texts if each.name.count("/") == depth and class_of(each) not in _UNLABELLED]
    classes = set(map(class_of, texts))
    if 2 * len(texts) <= len(shards) / 2 or not classes or (len(classes) == 1 and not _is_in_split(texts[0])):
        return []
    sample = texts[:: max(1, len(texts) // _SAMPLED_FILES)]
    if any(role.given is not None for role in roles) or options.delimiter:
        return []
    return texts if 2 * sum(_is_prose(each, options, roles) for each in sample) > len(sample) else []


def _is_in_split(shard: Shard) -> bool:
    return bool(split_of(posixpath.basename(posixpath.dirname(posixpath.dirname(shard.name)))))


def _is_prose(shard: Shard, options: ReadOptions, roles: Sequence[Role]) -> bool:
    try:
        return open_table(shard, options, roles)[0].form == "one column"
    except DataError:  # Such as two delimiters that fit alike.
        return True
