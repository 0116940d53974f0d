"""Finding line-aligned files by their names, such as `train.en` and `train.ro`."""

import posixpath
import re
from pathlib import Path

from datamodules.errors import DataError
from datamodules.sources.languages import Language
from datamodules.sources.splits import files_beside
from datamodules.sources.table import Shard, without_compression

Pair = tuple[Shard, Shard | None]
_ROLE_TAGS = (("src", "source"), ("tgt", "trg", "target"))
_TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".parquet", ".arrow", ".xlsx")


def _stem(name: str, language: Language, tags: tuple[str, ...]) -> str | None:
    """`corpus/train.` for `corpus/train.en.gz`, if the last tag before an optional `.txt` is this side's."""
    folder, base = posixpath.split(without_compression(name))
    for pattern in (r"(.*\.|)([^.]+)", r"(.*[_-])([^._-]+)"):
        parts = re.fullmatch(pattern, base.removesuffix(".txt"))
        if parts and (language.is_called(parts[2]) or parts[2] in tags):
            return posixpath.join(folder, parts[1])
    return None


def pair_by_name(
    split: str, shards: list[Shard], languages: tuple[Language, Language], has_columns: bool, cache_dir: Path
) -> tuple[list[Shard], list[Pair]]:
    """Sort shards into tables and pairs. A side that is not among them is looked for beside them."""
    sides = list(zip(languages, _ROLE_TAGS, strict=True))

    def find(like: Shard, stem: str, side: int) -> Shard | None:
        def matches(name: str) -> bool:
            return _stem(name, *sides[side]) == stem

        found = [shard for shard in shards if matches(shard.name)] or files_beside(like, matches, cache_dir)
        return min(found, key=lambda shard: len(shard.name), default=None)

    pairs: dict[str, Pair] = {}
    others = []
    for shard in shards:
        stems = [stem for side in sides if shard.path and (stem := _stem(shard.name, *side)) is not None]
        source, target = (find(shard, stems[0], side) if stems else None for side in (0, 1))
        # Tatoeba's ron.txt is a table, and only named like one side of a pair.
        surely_one_side = bool(stems) and stems[0].endswith(".") and not has_columns
        if source and (target or (surely_one_side and split == "predict")):
            pairs[stems[0]] = (source, target)
        elif surely_one_side:
            missing = languages[source is not None]
            raise DataError(
                f"{shard.name} has no {missing.given} file beside it, such as {stems[0]}{missing.short}. "
                f"Name the two as --data.{split} and --data.{split}_target."
            )
        else:
            others.append(shard)
    # train.de or train.ids, beside train.en and train.ro, belongs to that corpus and is no table.
    tables = [
        shard
        for shard in others
        if shard.suffix in _TABLE_SUFFIXES
        or without_compression(shard.name).removesuffix(".txt").rpartition(".")[0] + "." not in pairs
    ]
    return tables, list(pairs.values())
