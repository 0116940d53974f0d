"""What all data modules share: from sources, through the token cache, to splits."""

import inspect
import logging
import marshal
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from tqdm import tqdm

from datamodules.batch import Example
from datamodules.errors import DataError
from datamodules.findings import Split, shared_rows, split_warnings
from datamodules.loader import Examples
from datamodules.planned import PlannedDataModule
from datamodules.sources.reader import Account, Reader, Record
from datamodules.sources.roles import Role
from datamodules.sources.splits import Sources
from datamodules.sources.table import ReadOptions, Shard
from datamodules.tokens.cache import Encoded, Entry, Stored, cached, default_cache_dir
from datamodules.tokens.encoding import markup_ids
from datamodules.tokens.rows import RowExamples
from datamodules.tokens.tokenizing import (
    RowFormat,
    ThreadLocalTokenizer,
    encode_rows,
    in_runs,
    input_hash,
    tokenizer_digest,
)
from datamodules.tokens.views import Thinned
from datamodules.workers import ordered_map

log = logging.getLogger(__name__)

Encoder = Callable[[Sequence[Record]], Encoded]
_REVIEWED_EXAMPLES = 20_000
_SPLITS_OF_STAGE = {"fit": ("train", "val", "test"), "validate": ("val",), "test": ("test",), "predict": ("predict",)}


def _own_code(cls: type) -> list[str]:
    """The code of a user's subclass, whose reading may change under one name."""
    theirs = [
        each
        for each in cls.__mro__
        if issubclass(each, TextDataModule) and not each.__module__.startswith("datamodules.")
    ]
    try:
        return [inspect.getsource(each) for each in theirs]
    except (OSError, TypeError):  # A class from a notebook or a prompt has no file.
        methods = (value for each in theirs for value in vars(each).values() if inspect.isfunction(value))
        return [marshal.dumps(method.__code__, 2).hex() for method in methods]


def require_at_least(minimum: int, **options: int | None) -> None:
    """Refuse a count that is too small, by its option's name."""
    for name, value in options.items():
        if value is not None and value < minimum:
            raise DataError(f"--data.{name} must be at least {minimum}, not {value}.")


class TextDataModule(PlannedDataModule):
    """Reads, tokenises, plans and packs text. A task says which columns it needs."""

    label_kind: ClassVar[str | None] = None
    """What its rows are labelled with, which the module has to take. None is not checked."""

    def __init__(
        self,
        train: list[str] | str | None = None,
        val: list[str] | str | None = None,
        test: list[str] | str | None = None,
        predict: list[str] | str | None = None,
        val_fraction: float = 0.05,
        input_column: int | str | None = None,
        global_batch_size: int = 32,
        eval_batch_size: int | None = None,
        max_val_examples: int | None = None,
        max_input_length: int = 512,
        packing: bool = True,
        static_shapes: bool | None = None,
        num_workers: int | None = None,
        cache_dir: str | None = None,
        encoding: str | None = None,
        delimiter: str | None = None,
        header: bool | None = None,
        sheet: str | None = None,
        skip_bad_rows: bool = False,
        trust_pickle: bool = False,
        tokenizer: Any = None,
        seed: int | None = None,
    ) -> None:
        """Nothing is read until it is needed.

        Args:
            train: A file, folder, glob, URL, hf:NAME or sample:NAME; or a list of them. Files in a
                folder that are named val or test become those splits.
            val: The validation source.
            test: The test source.
            predict: The source to predict for. It needs no targets.
            val_fraction: The share of train that is held out where there is no val, chosen by a
                hash of the input.
            input_column: A name, or a position from 0. Inferred when absent.
            global_batch_size: Examples in one optimiser step, over all devices and accumulation steps.
            eval_batch_size: Examples in one evaluation batch, over all devices. By default as many
                as one accumulation step of training holds.
            max_val_examples: Validate on this many examples, evenly spaced, over all devices.
            max_input_length: In tokens. Longer inputs are truncated, and counted.
            packing: Lay several examples in each row. It changes the speed, not the loss.
            static_shapes: Give all batches of a split one of at most four shapes, for devices that
                compile each shape. It adds some padding, and does not change the loss. By default
                it is on for xla, tpu, neuron and npu, and for training with --model.compile.
            num_workers: Threads that tokenise, and that build batches ahead of the trainer. By
                default one builds ahead of an accelerator, and none on the CPU.
            cache_dir: Where tokens and downloads are kept. By default $LIT_TEXT_CACHE, or
                ~/.cache/lit-text.
            encoding: The encoding of text files. Inferred when absent.
            delimiter: One character, or tab, comma, semicolon or bar. Inferred when absent.
            header: Whether tables have a header row. Inferred when absent.
            sheet: The sheet to read from an Excel workbook that has several.
            skip_bad_rows: Skip and count bad rows, where the default is to stop at the first.
            trust_pickle: Load pickled data, which can run any code.
            tokenizer: The model's tokenizer. Taken from the model in the trainer when absent.
            seed: Decides the order of examples, dropout and noise. By default the seed given to
                `seed_everything`, or 0.
        """
        super().__init__(global_batch_size, eval_batch_size, packing, static_shapes, num_workers, tokenizer, seed)
        require_at_least(
            1, global_batch_size=global_batch_size, eval_batch_size=eval_batch_size, max_val_examples=max_val_examples
        )
        require_at_least(3, max_input_length=max_input_length)
        require_at_least(0, num_workers=num_workers)
        if not 0 <= val_fraction < 1:
            raise DataError(f"--data.val_fraction must be at least 0 and below 1, not {val_fraction}.")
        self.cache_dir = Path(cache_dir).expanduser() if cache_dir else default_cache_dir()
        self.sources = Sources({"train": train, "val": val, "test": test, "predict": predict}, self.cache_dir)
        self.options = ReadOptions.checked(
            encoding, delimiter, header=header, sheet=sheet, skip_bad_rows=skip_bad_rows, trust_pickle=trust_pickle
        )
        self.val_fraction = val_fraction
        self.input_column = input_column
        self.max_val_examples = max_val_examples
        self.max_input_length = max_input_length
        self.prefix = ""
        self.max_target_length: int | None = None
        self.warnings: list[str] = []
        self._as_text: list[int] | None = None
        self._loaded: set[str] = set()
        self._entries: dict[str, list[Entry]] = {}

    # What a task decides.

    def roles(self, split: str) -> list[Role]:
        """The columns that `split` needs."""
        raise NotImplementedError

    def reader(self, split: str) -> Reader:
        """A reader that prefers the column names of the training data."""
        roles = [replace(role, learned=self.column_names.get(role.name)) for role in self.roles(split)]
        return Reader(roles, self.options, "keep" if split == "predict" else "bad")

    def shard_groups(self, split: str) -> list[list[Shard]]:
        """The shards of `split`. Each group is cached as a whole."""
        shards = [shard for source in self.sources.shards(split) for shard in source]
        return [shards] if shards else []

    def records(self, split: str, shards: list[Shard], reader: Reader) -> Iterator[Record]:
        """The text of one group of shards."""
        return reader.records(shards)

    def encoder(self, split: str) -> tuple[Encoder, object]:
        """What tokenises records, and all settings that its result depends on."""
        tokenizers, target_limit = ThreadLocalTokenizer(self.tokenizer), self.max_target_length
        as_text = tuple(sorted(self.special_as_text()) if self._as_text is None else self._as_text)
        form = RowFormat(self.prefix, self.max_input_length, None if split == "predict" else target_limit, as_text)
        return lambda records: encode_rows(records, tokenizers, form), form

    def special_as_text(self) -> set[int]:
        """The special tokens that are ordinary text where a row spells them: all but those of the prefix."""
        in_prefix = self.tokenizer(self.prefix, add_special_tokens=False)["input_ids"]
        return markup_ids(self.tokenizer) - {self.tokenizer.unk_token_id, *in_prefix}

    def label_warnings(self) -> list[str]:
        """What a user should know about the labels of the training data."""
        return []

    def examples(self, split: str, stored: list[Stored]) -> Examples:
        """The examples in the cached parts of `split`."""
        return RowExamples(stored[0])

    # From sources to splits.

    def connect(self, model: Any, stage: str) -> None:
        """Take from a `lit_models` module what the data depends on. Its weights are not needed."""
        if self.label_kind is not None and self.label_kind not in model.label_kinds:
            raise DataError(
                f"--model {type(model).__name__} does not go with --data {type(self).__name__}. "
                "Start from the task's own config."
            )
        if self.tokenizer is None:
            self.tokenizer = model.tokenizer
        if self.packing and not model.supports_packing:
            log.warning("Packing has no parity test for %s models, so this run is unpacked.", model.config.model_type)
            self.packing = False
        self._hidden_size = getattr(model.config, "hidden_size", None) or self._hidden_size
        self.max_input_length = min(self.max_input_length, model.max_positions)
        if self.max_target_length is not None:
            self.max_target_length = min(self.max_target_length, model.max_positions)
        trained_with = (model.input_format or model.backbone.input_format).get("prefix", self.prefix)
        if trained_with != self.prefix and (trained_with or model.input_format):
            self._warn(
                [f"The model was trained with the prefix {trained_with!r}, and --data.prefix is now {self.prefix!r}."]
            )
        if model.input_format:  # A model from before this field took all such text for tokens, and still does.
            self._as_text = model.input_format.get("special_as_text", [])
        else:
            self._as_text = sorted(self.special_as_text() - model.extra_token_ids)
        model.input_format = {
            "special_as_text": self._as_text,
            "prefix": self.prefix,
            "max_input_length": self.max_input_length,
            "max_target_length": self.max_target_length,
        }

    def prepare(self, model: Any, stage: str) -> None:
        """Connect and load, and have the model check what it has brought against the training examples."""
        self.connect(model, stage)
        self.load(stage)
        self._warn(model.review(self._sample() if stage == "fit" else None))

    def _sample(self) -> Iterator[Example]:
        examples = Thinned(self.splits["train"].examples, _REVIEWED_EXAMPLES)
        for start in range(0, len(examples), 1024):
            yield from examples.take(np.arange(start, min(start + 1024, len(examples))), 0)

    def load(self, stage: str) -> None:
        """Read and tokenise the splits of `stage`, or find them in the cache."""
        if self.tokenizer is None:
            raise DataError("The data module has no tokenizer: pass it tokenizer=model.tokenizer.")
        needed, *optional = _SPLITS_OF_STAGE[stage]
        for name in (needed, *optional):
            if name not in self._loaded:
                self._load_split(name)
                self._loaded.add(name)
        if needed not in self.splits:
            raise DataError(f"There is no {needed} data. Give --data.{needed}.")

    @property
    def holds_out(self) -> bool:
        """Whether validation rows come out of the training source."""
        return self.val_fraction > 0 and not self.sources.has("val")

    def is_held_out(self, record: Record) -> bool:
        """Whether a training row validates instead. Repeats of an input all fall on one side."""
        return input_hash(record.input) < self.val_fraction * 2**64

    def entries(self, split: str) -> list[Entry]:
        """The cache entries of the sources of `split`."""
        if split not in self._entries:
            self._entries[split] = [self._entry(split, shards) for shards in self.shard_groups(split)]
            if split == "train" and self._entries[split]:
                self.column_names = self._entries[split][0].account.columns
        return self._entries[split]

    def _entry(self, split: str, shards: list[Shard]) -> Entry:
        reader = self.reader(split)
        encode, settings = self.encoder(split)
        holding = split == "train" and self.holds_out

        def encode_both(records: list[Record]) -> tuple[Encoded | None, ...]:
            sides: tuple[list[Record], ...] = ([], [])
            for record in records:
                sides[holding and self.is_held_out(record)].append(record)
            return tuple(encode(side) if side else None for side in sides)

        def build() -> tuple[Iterable[tuple[Encoded | None, ...]], Account]:
            records = self.records(split, shards, reader)
            pause = 0.1 if sys.stderr.isatty() else 30  # A log file gets every redrawing.
            counted = tqdm(
                records, f"Tokenising {split}", unit=" rows", unit_scale=True, delay=2, leave=False, mininterval=pause
            )
            return ordered_map(encode_both, in_runs(counted), self.num_workers or 0), reader.account

        content = [(shard.name, shard.digest(self.cache_dir)) for shard in shards]
        reading = [
            type(self).__qualname__,
            _own_code(type(self)),
            reader.roles,
            reader.blank_inputs,
            self.options,
            holding and self.val_fraction,
        ]
        return cached(self.cache_dir, [content, reading, settings, tokenizer_digest(self.tokenizer)], build)

    def _load_split(self, name: str) -> None:
        accounts = []
        if name == "val" and self.holds_out:
            stored = [entry.held_out for entry in self.entries("train") if len(entry.held_out)]
        else:
            entries = self.filled_entries(name)
            stored, accounts = [entry.kept for entry in entries], [entry.account for entry in entries]
        if not stored:
            if name == "val" and "train" in self.splits:
                self._warn(
                    ["There is no validation data, so the epoch's mean training loss picks the best checkpoint."]
                )
            return
        examples = self.examples(name, stored)
        if name == "val" and self.max_val_examples is not None:
            examples = Thinned(examples, self.max_val_examples)
        split = self.splits[name] = Split(examples, stored, accounts)
        self._warn(self.sources.notes(name) + split_warnings(name, split, self.max_input_length))
        if name == "train":
            self._warn(self.label_warnings())
        if name != "train" and "train" in self.splits and (shared := shared_rows(self.splits["train"], split)):
            self._warn([f"{name}: {shared:,} of {split.summary.rows:,} rows have an input that is also in train."])

    def filled_entries(self, split: str) -> list[Entry]:
        """The entries of `split`, none of which may be empty."""
        for entry in self.entries(split):
            if len(entry.kept):
                continue
            source = self.sources.describe(split)
            if len(entry.held_out):
                raise DataError(
                    f"All rows of {source} were held out for validation. "
                    "Pass --data.val_fraction 0, or give --data.val."
                )
            skipped = f" ({entry.account.skipped:,} bad rows were skipped)" if entry.account.skipped else ""
            raise DataError(f"{source} is empty: it holds no examples{skipped}. Check --data.{split}.")
        return self.entries(split)

    def _warn(self, messages: list[str]) -> None:
        for message in (message for message in messages if message not in self.warnings):
            self.warnings.append(message)
            log.warning("%s", message)

    def setup(self, stage: str) -> None:
        """Every process comes here; the cache's lock lets one on each node do the tokenising."""
        stage = getattr(stage, "value", stage)
        if self.trainer is None:
            self.load(stage)
        else:
            self.prepare(self.trainer.lightning_module, stage)
