"""Which shards make up each split."""

import os
import posixpath
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from datamodules.sources.locate import Located, in_memory, locate
from datamodules.sources.memory import is_table
from datamodules.sources.remote import fetch, is_url, list_remote, without_secrets
from datamodules.sources.table import Shard

_PLAINLY_NAMED = re.compile(r"val|dev|eval|test|data-\d", re.IGNORECASE)
_SOURCE = re.compile(r"(sample:|hf:|\w+://|~?/).*|\S*[/*]\S*|.*\w\.[A-Za-z]\w{0,7}")


def _names_a_source(text: str) -> bool:
    return bool(os.path.exists(os.path.expanduser(text)) or _SOURCE.fullmatch(text))


def _as_list(given: Any) -> list[Any]:
    """None, one source or several. A list is one source where it holds the rows, or the texts, themselves."""
    if given is None:
        return []
    if not isinstance(given, list | tuple):
        return [given]
    named = sum(
        _names_a_source(each) if isinstance(each, str) else isinstance(each, os.PathLike) or is_table(each)
        for each in given
    )
    # Neither one misspelled file nor one text that is a link decides.
    return list(given) if 2 * named >= len(given) else [given]


class Sources:
    """The sources that the user gave, by name. A training folder may bring its own val and test files."""

    def __init__(self, given: Mapping[str, Any], cache_dir: Path) -> None:
        self._cache_dir = cache_dir
        self._located: dict[str, Located] = {}
        self.given = {split: [self._name(each, split) for each in _as_list(given[split])] for split in given}

    def _name(self, source: Any, split: str) -> str:
        if isinstance(source, str | os.PathLike):
            return os.fspath(source)
        name = f"the {type(source).__name__} for {split}"
        name += f" ({len(self._located) + 1})" * (name in self._located)
        self._located[name] = in_memory(source, name, self._cache_dir)
        return name

    def _locate(self, split: str) -> list[Located]:
        for source in self.given[split]:
            if source not in self._located:
                self._located[source] = locate(source, self._cache_dir)
        return [self._located[source] for source in self.given[split]]

    def _groups(self, split: str) -> list[tuple[Located, str]]:
        if self.given[split] or split not in ("val", "test"):
            return [(located, located.group_for(split)) for located in self._locate(split)]
        return [
            (located, split) for located, group in self._groups("train") if split in located.groups and group != split
        ]

    def has(self, split: str) -> bool:
        return bool(self.given[split] or self._groups(split))

    def shards(self, split: str) -> list[list[Shard]]:
        return [located.shards(group) for located, group in self._groups(split)]

    def take_aside(self, names: tuple[str, ...]) -> Shard | None:
        """A file of one of these names in a training folder, beside its splits."""
        return next(filter(None, (located.take_aside(names) for located in self._locate("train"))), None)

    def describe(self, split: str) -> str:
        """The sources of `split`, for a message."""
        return ", ".join(without_secrets(located.source) for located, _ in self._groups(split))

    def _named_and_unread(self, split: str) -> list[str]:
        """Files beside unnamed shards that a word in their names keeps out, and that no other split reads."""
        others = [other for other in ("train", "val", "test") if other != split and other in self.given]
        given = {source for other in others for source in self.given[other]}
        return [
            without_secrets(file)
            for located in self._locate(split)
            if located.group_for(split) not in ("train", "val", "test") and located.source not in given
            for group in others
            if split != "train" or self.given[group]
            for file in located.groups.get(group, [])
            if isinstance(file, str) and file not in given
        ]

    def notes(self, split: str) -> list[str]:
        """Files that were found and not read, or were read on the strength of their names."""
        notes = []
        if left_out := [name for located in self._locate(split) for name in located.left_out(split)]:
            notes.append(f"{split}: left out {_few(left_out)}, because other files there are named for this split.")
        if unread := self._named_and_unread(split):
            notes.append(f"{split}: left out {_few(unread)}, which by its name is another split's. Name it to read it.")
        for located, group in self._groups(split):
            names = [posixpath.basename(each) for each in located.groups[group] if isinstance(each, str)]
            is_guess = not self.given[split] and "train" not in located.groups
            if is_guess and (odd := [name for name in names if not _PLAINLY_NAMED.match(name)]):
                notes.append(f"{split}: took {_few(odd)} out of train, for a word in its path.")
            # Two letters are a language, and line-aligned files come in pairs.
            kinds = {suffix for name in names if len(suffix := Shard(name).suffix) != 3 and not suffix[1:].isdigit()}
            if len(kinds - {".src", ".tgt", ".trg", ".source", ".target"}) > 1:
                notes.append(f"{split}: reads files of several kinds ({_few(sorted(kinds))}). A glob selects one.")
        return notes


def _few(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def files_beside(shard: Shard, wanted: Callable[[str], bool], cache_dir: Path) -> list[Shard]:
    """The files in a shard's folder, local or remote, whose names are `wanted`."""
    folder = posixpath.dirname(shard.name)
    if is_url(shard.name):
        return [Shard(url, fetch(url, cache_dir)) for url in list_remote(f"{folder}/*")[0] if wanted(url)]
    names = (posixpath.join(folder, name) for name in os.listdir(folder or "."))
    return [Shard(name, Path(name)) for name in names if wanted(name) and os.path.isfile(name)]
