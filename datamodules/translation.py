"""Data for translation."""

import logging
from collections.abc import Iterator
from typing import Any

from datamodules.contract import Model
from datamodules.errors import DataError
from datamodules.sources.aligned import aligned_records
from datamodules.sources.languages import Language, language_codes
from datamodules.sources.pairing import Pair, pair_by_name
from datamodules.sources.reader import Reader, Record
from datamodules.sources.roles import Role
from datamodules.sources.splits import Sources
from datamodules.sources.table import Shard
from datamodules.text_to_text import TextToTextDataModule
from datamodules.tokens.corruption import sentinel_ids

log = logging.getLogger(__name__)

_CEDILLA, _COMMA_BELOW = set("şţŞŢ"), set("șțȘȚ")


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
        """Reads sentences with their translations.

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
        self._has_trained_prefix = False
        self._translations: dict[tuple[str, str], Shard | None] = {}

    def _set_languages(self, tokenizer: Any) -> None:
        if hasattr(tokenizer, "src_lang"):
            codes = language_codes(tokenizer)
            languages = {"src_lang": self.source.code_among(codes), "tgt_lang": self.target.code_among(codes)}
            tokenizer.tgt_lang, tokenizer.src_lang = languages["tgt_lang"], languages["src_lang"]
            tokenizer.init_kwargs.update(languages)  # What save_pretrained writes.
        elif not (self._has_own_words or self._has_trained_prefix) and (
            "T5" in type(tokenizer).__name__ or sentinel_ids(tokenizer)
        ):
            self.prefix = f"translate {self.source.english_name()} to {self.target.english_name()}: "

    def connect(self, model: Model, stage: str) -> None:
        """Give the model's tokenizer the languages, from which the model takes its decoder's start."""
        self._has_trained_prefix = False
        self._set_languages(model.tokenizer)
        for language, own in ((self.source, "source_lang"), (self.target, "target_lang")):
            # A Marian model is made for its languages, and takes no codes.
            if (made_for := getattr(model.tokenizer, own, None)) and made_for not in language.spellings:
                log.warning(
                    "The model is made for the %s %s, and %s is %s.", own, made_for, language.option, language.given
                )
        super().connect(model, stage)

    def _takes_prefix_of(self, trained: dict[str, Any]) -> bool:
        """A prefix names its languages, so it is no use for others."""
        languages = trained.get("source_lang"), trained.get("target_lang")
        self._has_trained_prefix = super()._takes_prefix_of(trained) and languages == (
            self.source.short,
            self.target.short,
        )
        return self._has_trained_prefix

    def input_format(self) -> dict[str, Any]:
        return super().input_format() | {"source_lang": self.source.short, "target_lang": self.target.short}

    def load(self, stage: str) -> None:
        if self.tokenizer is not None:
            self._set_languages(self.tokenizer)
        super().load(stage)

    def roles(self, split: str) -> list[Role]:
        """Columns that are named for the languages come first."""
        source = Role("input", given=self.input_column, words=self.source.spellings, foreign=self.source.others)
        target = Role(
            "target",
            (("translation", "reference"),),
            self.target_column,
            optional=split == "predict",
            words=self.target.spellings,
            foreign=self.target.others,
        )
        return [source, target]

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
            pairs: list[Pair] = list(zip(shards, translations, strict=True))
        else:
            languages, has_columns = (self.source, self.target), self.input_column is not None
            tables, pairs = pair_by_name(split, shards, languages, has_columns, self.cache_dir)
        self._translations |= {(split, source.name): target for source, target in pairs}
        group = tables + [shard for pair in pairs for shard in pair if shard is not None]
        return [group] if group else []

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
