"""Data for T5's span-corruption pretraining."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Literal

from datamodules.base import TextDataModule
from datamodules.batching.examples import Examples
from datamodules.batching.plan import derive_seed
from datamodules.denoisers import UL2, Denoiser, PrefixLM, RandomSpans
from datamodules.described import constructor_of
from datamodules.errors import DataError
from datamodules.labels.text import SalientLabels, SpanLabels
from datamodules.sources.reader import Reader
from datamodules.sources.record import Record
from datamodules.sources.roles import DOCUMENT_NAMES, Role, normal_name
from datamodules.sources.table import Shard
from datamodules.tokens.building import RecordEncoder
from datamodules.tokens.cache import Stored
from datamodules.tokens.corpus import Chunks, encode_documents, unigram_of
from datamodules.tokens.corruption import Corruption
from datamodules.tokens.salient import LONGEST_SPAN, SalientSentences, encode_sentences
from datamodules.tokens.tokenizing import RowFormat, ThreadLocalTokenizer
from datamodules.tokens.views import Mixture

_TOKEN_ID_IN_TEXT = re.compile(r"[^\s,\[\]]+")
_MAX_ID_DIGITS = 9
_OBJECTIVES: dict[str, Sequence[Denoiser]] = {"random_spans": [RandomSpans()], "prefix_lm": [PrefixLM()], "ul2": UL2}


def _as_denoisers(given: Any, option: str) -> Sequence[Denoiser]:
    """Return the denoisers of an objective, or those that a list holds or describes."""
    if isinstance(given, str):
        if given not in _OBJECTIVES:
            raise DataError(f"{option} is a list, or one of {', '.join(_OBJECTIVES)}; not {given!r}.")
        return _OBJECTIVES[given]
    denoisers = []
    for item in given:
        denoisers.append(item if isinstance(item, Denoiser) else constructor_of(item, Denoiser, option, RandomSpans)())
    return denoisers


class SpanCorruptionDataModule(TextDataModule):
    """Reads documents for the pretraining of T5, and masks spans of them for the model to write.

    Documents are joined, and cut into the longest chunks that fit `max_input_length` once they are masked. With the
    objective `salient_spans`, each sentence is an example instead.
    """

    labels: Any = SpanLabels()

    def __init__(
        self,
        noise_density: float = 0.15,
        mean_span_length: float = 3.0,
        weights: list[float] | None = None,
        objective: Literal["random_spans", "salient_spans", "prefix_lm", "ul2"] = "random_spans",
        spans_column: int | str | None = None,
        denoisers: list[dict[str, Any]] | None = None,
        val_denoisers: list[dict[str, Any]] | Literal["random_spans", "prefix_lm", "ul2"] | None = None,
        **kwargs: Any,
    ) -> None:
        """Set up the data. The masks are drawn anew in each epoch.

        Args:
            noise_density: The share of tokens that are masked, for the objective `random_spans`.
            mean_span_length: The mean number of tokens in a masked span, for the objective `random_spans`.
            weights: A number for each source in `train`, which sets its share of the training examples. By default each
                source has a share in proportion to its size.
            objective: What to mask. `random_spans` masks random spans, as in the T5 paper. `salient_spans` masks one
                name, date or number in each sentence that has any. `prefix_lm` has the model continue the start of a
                chunk. `ul2` mixes the seven denoisers of the UL2 paper.
            spans_column: For `salient_spans`, the column that marks the names in each document, by its name or its
                position from 0. It holds spans, like the entities that a tagger predicts. By default it is a column
                called `entities` or `spans`. Without one, only dates and numbers are masked.
            denoisers: A weighted list of kinds of noise, to train with in place of an `objective`. An example is
                `[{mean_span_length: 8, weight: 3}, {class_path: PrefixLM, mode: "[S2S]"}]`. An item without a
                `class_path` is a `RandomSpans`. In Python, the list may also hold `Denoiser` objects. By default
                `objective` decides.
            val_denoisers: The noise for validation and testing. It is a list like `denoisers`, or the name of an
                objective with its default settings. By default it is the noise of training.
            **kwargs: The options of `TextDataModule`.
        """
        super().__init__(**kwargs)
        self.noise_density = noise_density
        self.mean_span_length = mean_span_length
        self.weights = weights
        self.objective = objective
        self.spans_column = spans_column
        self._is_salient = objective == "salient_spans"
        self._training_denoisers = self._denoisers_to_train_with(denoisers)
        self._scoring_denoisers = self._training_denoisers
        if val_denoisers is not None:
            self._scoring_denoisers = _as_denoisers(val_denoisers, "--data.val_denoisers")
        self._check_options()
        if self._is_salient:
            self.labels = SalientLabels()
        self._corruptions: dict[str, Corruption] = {}
        self._corruption_tokenizer: Any = None

    def _denoisers_to_train_with(self, denoisers: Any) -> Sequence[Denoiser]:
        random_spans = RandomSpans(self.noise_density, self.mean_span_length)
        if self.objective not in (*_OBJECTIVES, "salient_spans"):
            raise DataError(f"--data.objective is {', '.join(_OBJECTIVES)} or salient_spans, not {self.objective!r}.")
        if denoisers is None and self.objective in ("random_spans", "salient_spans"):
            return [random_spans]
        if random_spans != RandomSpans() or (denoisers is not None and self.objective != "random_spans"):
            raise DataError(
                "Give only one of --data.denoisers, --data.objective, and --data.noise_density with "
                ".mean_span_length. Each denoiser in the list takes settings of its own."
            )
        return _as_denoisers(self.objective if denoisers is None else denoisers, "--data.denoisers")

    def _check_options(self) -> None:
        if self.weights is not None:
            source_count = len(self.sources.given["train"])
            if len(self.weights) != source_count or not all(0 < weight < math.inf for weight in self.weights):
                raise DataError(
                    f"--data.weights needs one positive number for each of the {source_count} source(s) of "
                    f"--data.train, not {self.weights}."
                )
        has_default_noise = self._training_denoisers == self._scoring_denoisers == [RandomSpans()]
        if self._is_salient and (not has_default_noise or self.read_settings.options.template):
            raise DataError(
                "salient_spans masks one span of one column's text. "
                "Leave out --data.noise_density, .mean_span_length, .val_denoisers and .input_template."
            )
        if self.spans_column is not None and not self._is_salient:
            raise DataError("--data.spans_column needs --data.objective salient_spans.")

    def _corruption_of(self, split: str) -> Corruption:
        """Return a split's noise for the present tokenizer. It is kept, since finding the sentinels is slow."""
        if self._corruption_tokenizer is not self.tokenizer:
            self._corruptions = {
                "train": Corruption(self._training_denoisers, self.tokenizer),
                "val": Corruption(self._scoring_denoisers, self.tokenizer),
            }
            self._corruption_tokenizer = self.tokenizer
        return self._corruptions["train" if split == "train" else "val"]

    @property
    def corruption(self) -> Corruption:
        """The noise of training."""
        return self._corruption_of("train")

    @property
    def chunk_length(self) -> int:
        """The number of tokens in a chunk before it is corrupted."""
        return self.corruption.raw_length(self.max_input_length)

    def input_format(self) -> dict[str, Any]:
        """Add the length of a target, so that the model can generate a whole one."""
        if self._is_salient:
            target_length = LONGEST_SPAN + 2  # With its sentinel and the end token.
        else:
            _, target_length = self.corruption.longest(self.chunk_length)
        return super().input_format() | {"max_target_length": target_length, "seed": self.seed}

    def reserved_token_ids(self) -> set[int]:
        """Reserve the sentinels too, with which a text to predict for marks its gaps."""
        return super().reserved_token_ids() | set(self.corruption.sentinels)

    def roles(self, split: str) -> list[Role]:
        if split == "predict" or not self._is_salient:
            return [Role("input", usual=DOCUMENT_NAMES, given=self.input_column, general=split == "predict")]
        # A tagger's predictions are such a corpus, and their "words" and "prediction" are not the text.
        text_names = tuple(group for group in DOCUMENT_NAMES if "input_ids" not in group)
        text = Role("input", usual=text_names, given=self.input_column, foreign=("words", "prediction"))
        spans = Role(
            "target",
            usual=(("entities", "spans"),),
            given=self.spans_column,
            optional=self.spans_column is None,
            general=False,
            classes=True,
            holds="tags",
            flag="--data.spans_column",
        )
        return [text, spans]

    def reader(self, split: str) -> Reader:
        """Return a reader that passes over blank documents."""
        blank_inputs = "keep" if split == "predict" else "skip"
        return Reader(self.roles(split), self.read_settings.options, blank_inputs=blank_inputs)

    def shard_groups(self, split: str) -> list[list[Shard]]:
        """Keep weighted sources apart, so that each can be drawn from in its share, and those to score too."""
        if split == "train" and self.weights:
            return self.sources.shards(split)
        if split in ("val", "test") and self.read_settings.options.finds_groups:  # Older runs have joined them.
            return self.sources.shards(split)
        return super().shard_groups(split)

    def records(self, split: str, shards: list[Shard], reader: Reader) -> Iterator[Record]:
        """Yield documents as text, or as token ids that fit the tokenizer."""
        if self._is_salient:
            yield from super().records(split, shards, reader)
            return
        vocabulary_size = len(self.tokenizer)
        sentinels = set(self.corruption.sentinels)
        for record in reader.records(shards):
            if isinstance(record.input, str):
                if normal_name(reader.account.columns.get("input", "")) != "input_ids":
                    yield record
                    continue
                # A table holds a list of ids as text, such as "[5, 6]".
                record = record._replace(input=_TOKEN_ID_IN_TEXT.findall(record.input))
            bad_id = _first_bad_id(record.input, vocabulary_size, sentinels)
            if bad_id is None:
                yield record
            else:
                fault = f"{bad_id[:20]!r} is a sentinel, or no token id of a vocabulary of {vocabulary_size:,}"
                reader.bad_row(record.place, fault)

    def encoder(self, split: str) -> RecordEncoder:
        """Tokenise documents into sentences, or into one stream that serves any chunk length and any noise."""
        if split == "predict":
            return super().encoder(split)
        tokenizers = ThreadLocalTokenizer(self.tokenizer)
        sentinels = self.corruption.sentinels
        if self._is_salient:
            as_text = (*sentinels, self.tokenizer.eos_token_id, self.tokenizer.pad_token_id)
            row_format = RowFormat(prefix="", input_limit=self.max_input_length, target_limit=None, as_text=as_text)
            encode = partial(encode_sentences, tokenizers=tokenizers, row_format=row_format)
            return RecordEncoder(encode, settings=row_format)
        # Settings that cannot work are refused now, and not after hours of tokenising.
        for noised_split in ("train", "val"):
            self._corruption_of(noised_split).raw_length(self.max_input_length)
        encode = partial(encode_documents, tokenizers=tokenizers, sentinels=sentinels)
        return RecordEncoder(encode, settings="stream")

    def examples(self, split: str, stored: list[Stored]) -> Examples:
        """Return corrupted examples. Evaluation has the same noise in every run, so that its losses can be compared."""
        if split == "predict":
            return super().examples(split, stored)
        sources = [self._examples_of_source(split, number, part) for number, part in enumerate(stored)]
        if len(sources) == 1:
            return sources[0]
        return Mixture(sources, weights=self.weights if split == "train" else None, seed=self.seed)

    def _examples_of_source(self, split: str, number: int, stored: Stored) -> Examples:
        seed = derive_seed(self.seed if split == "train" else split, number)
        if self._is_salient:
            return SalientSentences(
                stored,
                input_limit=self.max_input_length,
                sentinel=self.corruption.sentinels[0],
                eos_id=self.corruption.eos_id,
                seed=seed,
            )
        corruption = self._corruption_of(split)
        chunk_length = corruption.raw_length(self.max_input_length)
        # A split to evaluate on may be one short chunk, of a token to keep and a token to mask.
        fewest_tokens = chunk_length if split == "train" else 2
        if len(stored) < fewest_tokens:
            source = (
                self.sources.given["train"][number] if self._is_weighted_source(split) else self.sources.describe(split)
            )
            raise DataError(
                f"{source} gives {len(stored):,} {split} tokens, and one chunk takes {chunk_length:,}. "
                "Add text, or lower --data.max_input_length."
            )
        unigram = None if split == "train" else unigram_of(stored, len(self.tokenizer), corruption.eos_id)
        length = min(chunk_length, len(stored))
        return Chunks(stored, length=length, corruption=corruption, seed=seed, corpus=number, unigram=unigram)

    def _is_weighted_source(self, split: str) -> bool:
        return bool(self.weights) and self.entries.source_split(split) == "train"


def spaced_chunks(count: int, **options: Any) -> TextDataModule:
    """Return a data module that validates on `count` evenly spaced chunks of its `val`, with the default noise."""
    return SpanCorruptionDataModule(max_val_examples=count, **options)


def _first_bad_id(tokens: Iterable[str], vocabulary_size: int, sentinels: set[int]) -> str | None:
    """Return the first of a row's token ids that is no number, lies outside the vocabulary, or is a sentinel."""
    for token in tokens:
        if not token.isdecimal() or len(token) > _MAX_ID_DIGITS:
            return token
        token_id = int(token)
        if token_id >= vocabulary_size or token_id in sentinels:
            return token
    return None
