"""Data for translation."""

import logging
from collections.abc import Iterator
from typing import Any

from datamodules.contract import Model
from datamodules.encoding.special_tokens import sentinel_ids
from datamodules.errors import DataError
from datamodules.labels.text import TranslationLabels
from datamodules.sources.languages import Language, language_codes
from datamodules.sources.pairing import Pair, pair_by_name
from datamodules.sources.reader import Reader
from datamodules.sources.record import Record
from datamodules.sources.roles import Role
from datamodules.sources.splits import Sources
from datamodules.sources.table import Shard
from datamodules.text_to_text import TextToTextDataModule

log = logging.getLogger(__name__)

_CEDILLA = set("şţŞŢ")
_COMMA_BELOW = set("șțȘȚ")


class TranslationDataModule(TextToTextDataModule):
    """Reads sentences with their translations, from a table or from two line-aligned files.

    The languages are named to the model as its family expects: in a prefix for T5, and by language tokens for mBART.
    """

    labels = TranslationLabels()

    def __init__(
        self,
        source_lang: str = "en",
        target_lang: str = "ro",
        train_target: list[str] | str | None = None,
        val_target: list[str] | str | None = None,
        test_target: list[str] | str | None = None,
        **kwargs: Any,
    ) -> None:
        """Set up the data, with its two languages.

        Args:
            source_lang: The language to translate from. Give a code such as `en`, or the tokenizer's own, such as
                `en_XX`.
            target_lang: The language to translate into, as a code of the same kind.
            train_target: The file that has the translation of each line of `train`, or a list with one for each of its
                files. It is not needed for a table, or for files that are named for their languages, like `train.en`
                and `train.ro`.
            val_target: The file that has the translation of each line of `val`. It is needed in the same cases as
                `train_target`.
            test_target: The file that has the translation of each line of `test`. It is needed in the same cases as
                `train_target`.
            **kwargs: The options of `TextToTextDataModule`.
        """
        super().__init__(**kwargs)
        self.source = Language("--data.source_lang", source_lang)
        self.target = Language("--data.target_lang", target_lang)
        self.targets = Sources({"train": train_target, "val": val_target, "test": test_target}, self.cache_dir)
        self._has_trained_prefix = False

    def connect(self, model: Model, stage: str) -> None:
        """Give the model's tokenizer the languages, from which the model takes its decoder's start."""
        self._has_trained_prefix = False
        self._set_languages(model.tokenizer)
        self._warn_of_other_languages(model.tokenizer)
        super().connect(model, stage)

    def _set_languages(self, tokenizer: Any) -> None:
        """Name the languages in the way of the tokenizer's family: by its codes, or for T5 in a prefix."""
        if hasattr(tokenizer, "src_lang"):
            codes = language_codes(tokenizer)
            source_code = self.source.code_among(codes)
            target_code = self.target.code_among(codes)
            tokenizer.tgt_lang = target_code
            tokenizer.src_lang = source_code
            tokenizer.init_kwargs.update(src_lang=source_code, tgt_lang=target_code)  # `save_pretrained` writes these.
            return
        if self._has_prefix_or_template or self._has_trained_prefix:
            return
        is_t5 = "T5" in type(tokenizer).__name__ or tokenizer.init_kwargs.get("is_exact_t5")
        if is_t5 or sentinel_ids(tokenizer):
            self.prefix = f"translate {self.source.english_name()} to {self.target.english_name()}: "

    def _warn_of_other_languages(self, tokenizer: Any) -> None:
        """Warn if the model is made for other languages. A Marian model is made for one pair, and takes no codes."""
        for attribute, language in (("source_lang", self.source), ("target_lang", self.target)):
            made_for = getattr(tokenizer, attribute, None)
            if made_for and made_for not in language.spellings:
                log.warning(
                    "The model is made for the %s %s, and %s is %s.",
                    attribute,
                    made_for,
                    language.option,
                    language.given,
                )

    def _inherit_prefix(self, trained_format: dict[str, Any]) -> None:
        """Take the model's prefix only for the languages that it was trained on, since the prefix names them."""
        has_same_source = trained_format.get("source_lang") == self.source.short
        has_same_target = trained_format.get("target_lang") == self.target.short
        if has_same_source and has_same_target:
            self._has_trained_prefix = True
            super()._inherit_prefix(trained_format)

    def input_format(self) -> dict[str, Any]:
        return super().input_format() | {"source_lang": self.source.short, "target_lang": self.target.short}

    def load(self, stage: str) -> None:
        if self.tokenizer is not None:
            self._set_languages(self.tokenizer)
        super().load(stage)

    def roles(self, split: str) -> list[Role]:
        """Return the source and the target. Columns that are named for the languages are preferred."""
        source = Role("input", given=self.input_column, words=self.source.spellings, foreign=self.source.others)
        target = Role(
            "target",
            usual=(("translation", "reference"),),
            given=self.target_column,
            optional=split == "predict",
            words=self.target.spellings,
            foreign=self.target.others,
        )
        return [source, target]

    def _pair_files(self, split: str, shards: list[Shard]) -> tuple[list[Shard], list[Pair]]:
        """Return the files that are tables, and the line-aligned files with their translations."""
        if not self.targets.given.get(split):
            has_columns = self.input_column is not None
            return pair_by_name(split, shards, (self.source, self.target), has_columns, self.cache_dir)
        translations = [shard for source in self.targets.shards(split) for shard in source]
        if len(translations) != len(shards):
            raise DataError(
                f"--data.{split} has {len(shards)} file(s) and --data.{split}_target has {len(translations)}. "
                "Give one for each."
            )
        return [], list(zip(shards, translations, strict=True))

    def records(self, split: str, shards: list[Shard], reader: Reader) -> Iterator[Record]:
        """Yield the sentence pairs. Romanian that mixes two spellings is reported, and left as it is."""
        has_romanian = "ro" in (self.source.short, self.target.short)
        letters: set[str] = set()
        for record in super().records(split, shards, reader):
            if has_romanian:
                letters.update(record.input, *record.targets)
            yield record
        if letters & _CEDILLA and letters & _COMMA_BELOW:
            reader.account.warnings.append(
                f"{split} spells Romanian both with cedillas (ş ţ) and with commas (ș ț). "
                "Tokenizers and BLEU take them for different letters; consider one spelling."
            )
