"""Data for translation."""

import posixpath
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from datamodules.errors import DataError
from datamodules.languages import Language, language_codes
from datamodules.sources.aligned import aligned_records
from datamodules.sources.columns import Role
from datamodules.sources.reader import Reader, Record
from datamodules.sources.splits import Sources, files_beside
from datamodules.sources.table import Shard, without_compression
from datamodules.spans import sentinel_ids
from datamodules.text_to_text import TextToTextDataModule

_CEDILLA, _COMMA_BELOW = set("şţŞŢ"), set("șțȘȚ")


def _without_language(name: str, language: Language) -> str | None:
    """`corpus/train.*` for `corpus/train.en.gz`, if the last tag before an optional `.txt` is this language."""
    folder, base = posixpath.split(without_compression(name))
    stem, _, tag = base.removesuffix(".txt").rpartition(".")
    return posixpath.join(folder, f"{stem}.*") if language.is_called(tag) else None


class TranslationDataModule(TextToTextDataModule):
    """Sentence pairs, in a table or in line-aligned files, laid out as the model's family expects."""

    def __init__(
        self,
        source_lang: str = "en",
        target_lang: str = "ro",
        train_target: list[str] | str | None = None,
        val_target: list[str] | str | None = None,
        test_target: list[str] | str | None = None,
        **kwargs: Any,
    ) -> None:
        """Nothing is read until it is needed.

        Args:
            source_lang: The language to translate from: en, or a tokenizer's code such as en_XX.
            target_lang: The language to translate into.
            train_target: The translations of train, line by line. Not needed where the files are
                named for their languages, like train.en and train.ro.
            val_target: The same for val.
            test_target: The same for test.
            **kwargs: The options of `TextToTextDataModule`.
        """
        super().__init__(**kwargs)
        self.source = Language("--data.source_lang", source_lang)
        self.target = Language("--data.target_lang", target_lang)
        self.targets = Sources({"train": train_target, "val": val_target, "test": test_target}, self.cache_dir)
        self._prefix_is_given = kwargs.get("prefix") is not None
        self._translations: dict[tuple[str, str], Shard | None] = {}

    def _set_languages(self, tokenizer: Any) -> None:
        if hasattr(tokenizer, "src_lang"):
            codes = language_codes(tokenizer)
            languages = {"src_lang": self.source.code_among(codes), "tgt_lang": self.target.code_among(codes)}
            tokenizer.tgt_lang, tokenizer.src_lang = languages["tgt_lang"], languages["src_lang"]
            tokenizer.init_kwargs.update(languages)  # What save_pretrained writes.
        elif not self._prefix_is_given and ("T5" in type(tokenizer).__name__ or sentinel_ids(tokenizer)):
            self.prefix = f"translate {self.source.english_name()} to {self.target.english_name()}: "

    def connect(self, model: Any, stage: str) -> None:
        """Give the model's tokenizer the languages, from which the model takes its decoder's start."""
        self._set_languages(model.tokenizer)
        super().connect(model, stage)
        model.input_format |= {"source_lang": self.source.short, "target_lang": self.target.short}

    def load(self, stage: str) -> None:
        """Read and tokenise, with the languages set."""
        if self.tokenizer is not None:
            self._set_languages(self.tokenizer)
        super().load(stage)

    @cached_property
    def _column_names(self) -> list[tuple[str, ...]]:
        return [
            tuple(f"{nested}{name}" for nested in ("", "translation.") for name in each.spellings)
            for each in (self.source, self.target)
        ]

    def roles(self, split: str) -> list[Role]:
        """Columns that are named for the languages come first."""
        sources, targets = self._column_names
        return [
            Role("input", (sources,), self.input_column),
            Role("target", (targets, ("translation", "reference")), self.target_column, optional=split == "predict"),
        ]

    def shard_groups(self, split: str) -> list[list[Shard]]:
        """Tables as they are, and each line-aligned source followed by its translation."""
        shards = [shard for group in super().shard_groups(split) for shard in group]
        tables: list[Shard] = []
        if self.targets.given.get(split):
            translations = [shard for source in self.targets.shards(split) for shard in source]
            if len(translations) != len(shards):
                raise DataError(
                    f"--data.{split} has {len(shards)} file(s) and --data.{split}_target has {len(translations)}. "
                    "Give one for each."
                )
            pairs: list[tuple[Shard, Shard | None]] = list(zip(shards, translations, strict=True))
        else:
            tables, pairs = self._paired_by_name(split, shards)
        self._translations |= {(split, source.name): target for source, target in pairs}
        group = tables + [shard for pair in pairs for shard in pair if shard is not None]
        return [group] if group else []

    def _paired_by_name(self, split: str, shards: list[Shard]) -> tuple[list[Shard], list[tuple[Shard, Shard | None]]]:
        def stem(shard: Shard) -> str | None:
            return _without_language(shard.name, self.source) or _without_language(shard.name, self.target)

        def find(language: Language, like: Shard) -> Shard | None:
            def matches(name: str) -> bool:
                return _without_language(name, language) == stem(like)

            found = [shard for shard in shards if matches(shard.name)] or files_beside(like, matches, self.cache_dir)
            return min(found, key=lambda shard: len(shard.name), default=None)

        pairs, others = {}, [shard for shard in shards if not stem(shard)]
        for shard in filter(stem, shards):
            source, target = find(self.source, shard), find(self.target, shard)
            if not (source and target) and (
                self.input_column is not None or str(stem(shard)).rpartition("/")[2] == ".*"
            ):
                others.append(shard)  # Tatoeba's ron.txt is a table, and only named like one side of a pair.
                continue
            if source is None or (target is None and split != "predict"):
                missing = self.source if source is None else self.target
                raise DataError(
                    f"{shard.name} has no {missing.given} file beside it, "
                    f"such as {str(stem(shard))[:-1]}{missing.short}. "
                    f"Name the two as --data.{split} and --data.{split}_target."
                )
            pairs[stem(shard)] = (source, target)
        # train.de, beside train.en and train.ro, is another language and no table.
        tables = [
            shard
            for shard in others
            if len(shard.suffix) != 3 or f"{without_compression(shard.name)[:-3]}.*" not in pairs
        ]
        return tables, list(pairs.values())

    def records(self, split: str, shards: list[Shard], reader: Reader) -> Iterator[Record]:
        """The pairs. Romanian that mixes two spellings is reported, and left as it is."""
        letters: set[str] = set()
        for record in self._pairs(split, shards, reader):
            if "ro" in (self.source.short, self.target.short):
                letters.update(record.input, *record.targets)
            yield record
        if letters & _CEDILLA and letters & _COMMA_BELOW:
            reader.account.warnings.append(
                f"{split} spells Romanian both with cedillas (ş ţ) and with commas (ș ț). "
                "Tokenizers and BLEU take them for different letters; consider one spelling."
            )

    def _pairs(self, split: str, shards: list[Shard], reader: Reader) -> Iterator[Record]:
        remaining = iter(shards)
        for shard in remaining:
            if (split, shard.name) not in self._translations:
                yield from reader.records([shard])
            else:
                yield from aligned_records(shard, self._translations[split, shard.name] and next(remaining), reader)
