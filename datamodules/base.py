"""What all data modules share: from sources, through the token cache, to splits."""

import inspect
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, cast

import numpy as np
from lightning import LightningDataModule

from datamodules import hold_out, input_format
from datamodules.batch import Example, Needs
from datamodules.batching.examples import Examples, FixedLengths
from datamodules.batching.loader import StepLoader
from datamodules.batching.loaders import Loaders
from datamodules.batching.plan import Epochs
from datamodules.contract import Model
from datamodules.encoding.template import Template
from datamodules.entries import cached_entry, empty_error, is_by_row, keeping_reader, reread_training_inputs
from datamodules.errors import ColumnError, DataError
from datamodules.labels.base import Labels
from datamodules.sources.cells import BadRowError
from datamodules.sources.kept import kept_names
from datamodules.sources.reader import Reader, Record
from datamodules.sources.roles import Role
from datamodules.sources.splits import Sources
from datamodules.sources.table import ReadOptions, Shard
from datamodules.tokens.building import EncodeRecords
from datamodules.tokens.cache import Encoded, Entry, Stored, default_cache_dir
from datamodules.tokens.origins import WithOrigins
from datamodules.tokens.overlap import MarkedExamples, TrainingInputs
from datamodules.tokens.rows import RowExamples
from datamodules.tokens.split import Split, split_warnings
from datamodules.tokens.tokenizing import RowFormat, ThreadLocalTokenizer, encode_rows, input_hash
from datamodules.tokens.views import StridedSubset

log = logging.getLogger(__name__)

_REVIEWED_EXAMPLES = 20_000
_TRAINING_CONTENT = "the content of --data.train"
_SETTLED_WITH_A_MODEL = ("tokenizer", "packing", "max_input_length", "max_target_length", "prefix", "options")
_SPLITS_OF_STAGE = {"fit": ("train", "val", "test"), "validate": ("val",), "test": ("test",), "predict": ("predict",)}


def training_fingerprint(state: dict[str, Any]) -> str:
    """Return the fingerprint of the training split, from a data module's state in a checkpoint."""
    return state["plan"][_TRAINING_CONTENT]


def require_at_least(minimum: int, **options: int | None) -> None:
    """Refuse a count that is too small, by its option's name."""
    for name, value in options.items():
        if value is not None and value < minimum:
            raise DataError(f"--data.{name} must be at least {minimum}, not {value}.")


class TextDataModule(LightningDataModule):
    """Reads, tokenises, plans and packs text. A task says which columns it needs, and what its labels are.

    Attributes:
        splits: The splits that have been loaded, by name.
        column_names: The name of each role's column in the training data.
        column_count: How many columns the training data has, where that is known.
        training_inputs: What the model was trained on. Until it is set, the training source stands for it.
        later_files: For each split whose files came after the training, the `file_options` that were not given for it.
    """

    labels: Any = Labels()
    generates: ClassVar[bool] = False
    """Whether evaluation generates text."""
    free_options: ClassVar[tuple[str, ...]] = (
        "packing",
        "static_shapes",
        "num_workers",
        "cache_dir",
        "eval_batch_size",
        "keep_columns",
    )
    """The options of this class that may change when a run continues."""
    file_options: ClassVar[tuple[str, ...]] = (
        "encoding",
        "delimiter",
        "header",
        "sheet",
        "trust_pickle",
        "input_column",
        "pair_column",
        "target_column",
    )
    """The options that describe a file, and so need not be true of a later one."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "batch_size" in inspect.signature(cls.__init__).parameters and "batch_size" not in vars(cls):
            cls.batch_size = None  # type: ignore[assignment]  # A subclass's own option may mean another size.

    def __init__(
        self,
        train: list[str] | str | None = None,
        val: list[str] | str | None = None,
        test: list[str] | str | None = None,
        predict: list[str] | str | None = None,
        val_fraction: float | None = None,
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
        input_template: str | None = None,
        keep_columns: list[str | int] | str | int | None = None,
    ) -> None:
        """Reads text when it is first needed, and serves it in packed batches.

        Args:
            train: A file, folder, glob, URL, hf:NAME or sample:NAME; or a list of them. Files in a
                folder that are named val or test become those splits. In Python also a data frame,
                a Dataset, a DatasetDict, or a list of rows or texts.
            val: The validation source.
            test: The test source.
            predict: The source to predict for. It needs no targets.
            val_fraction: The share of train that is held out where there is no val. By default 500
                rows, but at least 5% and at most 20%, and a row of each class. Of documents, 5%.
            input_column: A name, or a position from 0. Inferred when absent.
            global_batch_size: Examples in one optimiser step, over all devices and accumulation steps.
            eval_batch_size: Examples in one evaluation batch, over all devices. By default as many
                as one accumulation step of training holds.
            max_val_examples: Validate on this many examples, evenly spaced, over all devices.
            max_input_length: In tokens. Longer inputs are truncated, and counted. Tagging and
                pretraining split them instead.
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
            input_template: Builds the input from columns: "question: {question} context: {context}".
                The model keeps it, and is then asked with the same fields.
            keep_columns: Columns of test and predict to copy, as typed, into each prediction: [id, date].
        """
        super().__init__()
        require_at_least(
            1, global_batch_size=global_batch_size, eval_batch_size=eval_batch_size, max_val_examples=max_val_examples
        )
        require_at_least(3, max_input_length=max_input_length)
        require_at_least(0, num_workers=num_workers)
        if not 0 <= (val_fraction or 0) < 1:
            raise DataError(f"--data.val_fraction must be at least 0 and below 1, not {val_fraction}.")
        self.cache_dir = Path(cache_dir).expanduser() if cache_dir else default_cache_dir()
        self.sources = Sources({"train": train, "val": val, "test": test, "predict": predict}, self.cache_dir)
        if input_template is not None and input_column is not None:
            raise DataError("--data.input_template names the input's columns. Leave out --data.input_column.")
        reading = {"header": header, "sheet": sheet, "skip_bad_rows": skip_bad_rows, "trust_pickle": trust_pickle}
        self.options = ReadOptions.checked(encoding, delimiter, template=input_template, **reading)
        self.global_batch_size, self.eval_batch_size = global_batch_size, eval_batch_size
        self.packing, self.static_shapes, self.num_workers = packing, static_shapes, num_workers
        self.tokenizer = tokenizer
        self.seed = int(os.environ.get("PL_GLOBAL_SEED", 0)) if seed is None else seed
        self.val_fraction = hold_out.DEFAULT_FRACTION if val_fraction is None else val_fraction
        self.keep_columns = kept_names(keep_columns)
        self.input_column = input_column
        self.max_val_examples = max_val_examples
        self.max_input_length = max_input_length
        self.prefix = ""
        self.max_target_length: int | None = None
        self.warnings: list[str] = []
        self.splits: dict[str, Split] = {}
        self.column_names: dict[str, str] = {}
        self.column_count: int | None = None
        self.training_inputs: TrainingInputs | None = None
        self.later_files: dict[str, frozenset[str]] = {}
        self._trained_fingerprint: str | None = None
        self._fraction_was_given = val_fraction is not None
        self._held_out: Callable[[int], bool] | None = None
        self._needs = Needs()
        self._loaded: set[str] = set()
        self._entries: dict[str, list[Entry]] = {}
        self._before_models: dict[str, Any] = {}
        self._model_tokenizer: Any = None

    @property
    def batch_size(self) -> int:
        """`global_batch_size`, by the name that Lightning's tuner looks for."""
        return self.global_batch_size

    @batch_size.setter
    def batch_size(self, size: int) -> None:
        require_at_least(1, global_batch_size=size)
        self.global_batch_size = size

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
        if split == "predict":
            yield from reader.records(shards)
            return
        for record in self.labels.settle(reader.records(shards), reader.account):
            try:
                yield self.labels.parse(record)
            except BadRowError as fault:
                reader.bad_row(record.place, fault)

    def encoder(self, split: str) -> tuple[EncodeRecords, object]:
        """What tokenises records, and all settings that its result depends on."""
        tokenizers, target_limit = ThreadLocalTokenizer(self.tokenizer), self.max_target_length
        as_text = tuple(self._special_as_text())
        form = RowFormat(self.prefix, self.max_input_length, None if split == "predict" else target_limit, as_text)

        def encode(records: Sequence[Record]) -> Encoded:
            encoded = self.encode(split, records, tokenizers, form)
            for record in records if split != "predict" else ():
                self.labels.count(record, encoded.summary)
            return encoded

        return encode, form

    def encode(
        self, split: str, records: Sequence[Record], tokenizers: ThreadLocalTokenizer, form: RowFormat
    ) -> Encoded:
        """A run of records, as the cache keeps it."""
        return encode_rows(records, tokenizers, form)

    def listed_labels(self) -> list[str]:
        """The names of the labels, where a file beside the training data lists them."""
        return []

    def examples(self, split: str, stored: list[Stored]) -> Examples:
        """The examples in the cached parts of `split`."""
        return RowExamples(stored[0]) if split == "predict" else self.labels.examples(stored[0])

    @property
    def _own_words(self) -> str:
        return self.prefix + (Template(self.options.template).words if self.options.template else "")

    def marks(self) -> set[int]:
        """The special tokens that stay tokens where a text spells them. All others are then ordinary text."""
        in_prefix = self.tokenizer(self._own_words, add_special_tokens=False)["input_ids"]
        return {self.tokenizer.unk_token_id, *in_prefix, *self._needs.extra_token_ids}

    def _special_as_text(self) -> list[int]:
        return input_format.special_as_text(self._needs, self.tokenizer, self.marks())

    def input_format(self) -> dict[str, Any]:
        """How texts become inputs, as plain values. The model keeps it, and its folder is served by it."""
        limits = {"max_input_length": self.max_input_length, "max_target_length": self.max_target_length}
        return {"prefix": self.prefix, **limits, **self._reading()} | ({"seed": self.seed} if self.generates else {})

    def _reading(self) -> dict[str, Any]:
        return input_format.reading(self._special_as_text(), self.options, self._hold_out.stratifies)

    @property
    def _hold_out(self) -> hold_out.HoldOut:
        is_given = self._fraction_was_given or self.val_fraction != hold_out.DEFAULT_FRACTION
        stratifies = self.labels.by_row and input_format.may_stratify(self._needs)
        return hold_out.HoldOut(self.val_fraction if is_given else None, stratifies)

    # From sources to splits.

    def connect(self, model: Model, stage: str) -> None:
        """Settle with a `lit_models` module what each depends on. Its weights are not needed."""
        if self.labels.kind not in (None, *model.label_kinds):
            names = f"--model {type(model).__name__} does not go with --data {type(self).__name__}"
            raise DataError(f"{names}. Start from the task's own config.")
        needs = self._needs = input_format.for_stage(own := model.needs(), stage)
        if self.tokenizer is None:
            self.tokenizer = model.tokenizer
        if self.packing and needs.unpacked_type:
            log.warning("This run is unpacked: packing has no parity test for %s in this task.", needs.unpacked_type)
            self.packing = False
        self.max_input_length = min(self.max_input_length, needs.max_positions)
        if self.max_target_length is not None:
            self.max_target_length = min(self.max_target_length, needs.max_positions)
        self.options = input_format.with_template(self.options, needs, stage != "fit" and self.input_column is None)
        self.options = input_format.with_history_limit(self.options, needs, self.max_input_length)
        self._warn(input_format.changes(own, self.prefix, template := self.options.template, stage))
        if template and (size := len(self.tokenizer(self._own_words)["input_ids"])) >= self.max_input_length:
            raise DataError(f"The words of --data.input_template take {size} tokens. Raise --data.max_input_length.")
        model.take_input_format(self.input_format())
        self.labels.connect(model, stage)

    def prepare(self, model: Model, stage: str) -> None:
        """Connect and load, and have the model check what it has brought against the training examples."""
        self._forget_other_model(model)
        self.connect(model, stage)
        self.load(stage)
        model.take_input_format(self.input_format())  # The data's layout may have brought a template.
        self._warn(model.review(self._sample() if stage == "fit" else None))

    def _forget_other_model(self, model: Model) -> None:
        """A script may give one data module to several models, each with its own tokens, limits and classes."""
        if self._model_tokenizer is None:
            self._before_models = {name: getattr(self, name) for name in _SETTLED_WITH_A_MODEL}
        elif self._model_tokenizer is not model.tokenizer:
            vars(self).update(self._before_models)
            self.warnings = []
            self.unload()
        ours, theirs = self.tokenizer, model.tokenizer
        if ours is not None and ours is not theirs and not ours.get_vocab().items() <= theirs.get_vocab().items():
            raise DataError("The data module has another tokenizer than the model. Leave out its tokenizer=.")
        self._model_tokenizer = theirs

    def unload(self) -> None:
        """Forget all that depends on the tokenizer. The next `load` reads again, or finds the cache."""
        self.splits, self._entries, self._loaded, self._held_out = {}, {}, set(), None

    def _sample(self) -> Iterator[Example]:
        examples = StridedSubset(self.splits["train"].examples, _REVIEWED_EXAMPLES)
        for indices in np.array_split(np.arange(len(examples)), 20):
            yield from examples.take(indices, 0)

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
        if self._held_out is None:
            rows = ((input_hash(each.input), self.labels.classes(each)) for each in self.read_rows("train"))
            self._held_out = self._hold_out.choose(rows)
        return self._held_out(input_hash(record.input))

    def entries(self, split: str) -> list[Entry]:
        """The cache entries of the sources of `split`."""
        if split not in self._entries:
            holding = self._hold_out if split == "train" and self.holds_out else None
            self._entries[split] = [cached_entry(self, split, shards, holding) for shards in self.shard_groups(split)]
            if split == "train" and self._entries[split]:
                account = self._entries[split][0].account
                self.column_names = account.columns
                self.column_count = account.column_count
                self.options = replace(self.options, template=self.options.template or account.template)
        return self._entries[split]

    def read_rows(self, split: str) -> Iterator[Record]:
        """The text of a whole source, from its files."""
        for shards in self.shard_groups(split):
            yield from self.records(split, shards, keeping_reader(self, split))

    def _load_split(self, name: str) -> None:
        accounts = []
        if name == "val" and self.holds_out:
            stored = [entry.held_out for entry in self.entries("train") if len(entry.held_out)]
        else:
            try:
                entries = self.filled_entries(name)
            except ColumnError as error:  # Benchmarks such as GLUE publish their test rows without labels.
                if name != "test" or self.sources.given[name]:
                    raise
                self._warn([f"test: left out {str(error).partition('. It')[0]}. It can be given to predict."])
                return
            stored, accounts = [entry.kept for entry in entries], [entry.account for entry in entries]
        if not stored:
            if name == "val" and "train" in self.splits:
                self._warn(
                    ["There is no validation data, so the epoch's mean training loss picks the best checkpoint."]
                )
            return
        examples = self.examples(name, stored)
        examples = examples if isinstance(examples, Examples) else FixedLengths(examples)
        if name != "train" and is_by_row(self, name) and [len(examples)] == list(map(len, stored)):
            examples = WithOrigins(examples, stored[0])
        if name == "val" and self.max_val_examples is not None:
            examples = StridedSubset(examples, self.max_val_examples)
        split = self.splits[name] = Split(examples, stored, accounts)
        self._warn(self.sources.notes(name) + split_warnings(name, split, self.max_input_length))
        if name == "train":
            self.training_inputs = TrainingInputs.of(stored)
            self._warn(self.labels.warnings(split))
        elif name != "predict":
            self._warn(self.labels.unscored(name, split))
            if self.training_inputs is not None:
                self._warn_of_overlap(name, self.training_inputs)

    def _warn_of_overlap(self, name: str, trained: TrainingInputs) -> None:
        rows = self.splits[name].summary.rows
        shared = trained.shared_rows(self.splits[name].stored)
        if shared:
            self._warn([f"{name}: {shared:,} of {rows:,} rows have an input that is also in train."])

    def _marked(self, name: str) -> Examples:
        """Return the examples of a split that is scored, each of which says whether it was trained on."""
        split = self.splits[name]
        if name == "val" and self.holds_out and self.training_inputs is None:
            return split.examples
        if self.training_inputs is None:
            self.training_inputs = reread_training_inputs(self, self._trained_fingerprint)
            self._warn_of_overlap(name, self.training_inputs)
        trained = self.training_inputs
        all_seen = trained.fingerprint == split.summary.fingerprint
        if all_seen or trained.shared_rows(split.stored):
            return MarkedExamples(split.examples, trained, all_seen)
        return split.examples

    def filled_entries(self, split: str) -> list[Entry]:
        """The entries of `split`, none of which may be empty."""
        for entry in self.entries(split):
            if not len(entry.kept):
                raise empty_error(entry, split, self.sources.describe(split))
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
            self.prepare(cast(Model, self.trainer.lightning_module), stage)

    # From splits to batches.

    @property
    def _loaders(self) -> Loaders:
        options = self.global_batch_size, self.packing, self.static_shapes, self.num_workers
        return Loaders(self.trainer, self._needs, self.tokenizer.pad_token_id or 0, *options)

    @property
    def steps_per_epoch(self) -> int:
        """Optimiser steps in an epoch, which `limit_train_batches` may shorten."""
        return self._loaders.steps_per_epoch(self.splits["train"].examples)

    def epoch_plan(self) -> Epochs:
        """How the run's steps fall into epochs."""
        return self._loaders.epochs(self.splits["train"].examples)

    def _eval_loader(self, name: str) -> StepLoader | list[StepLoader]:
        if name not in self.splits:
            return []
        examples = self.splits[name].examples if name == "predict" else self._marked(name)
        return self._loaders.for_evaluation(name, examples, self.eval_batch_size, self.generates)

    def train_dataloader(self) -> StepLoader:
        return self._loaders.for_training(self.splits["train"].examples, self.seed, self.labels.loss_weights)

    def val_dataloader(self) -> StepLoader | list[StepLoader]:
        return self._eval_loader("val")

    def test_dataloader(self) -> StepLoader | list[StepLoader]:
        return self._eval_loader("test")

    def predict_dataloader(self) -> StepLoader | list[StepLoader]:
        return self._eval_loader("predict")

    def state_dict(self) -> dict[str, Any]:
        """What the plan is a function of. The position in it is the trainer's step."""
        if "train" not in self.splits:
            return {}
        plan = {
            _TRAINING_CONTENT: self.splits["train"].summary.fingerprint,
            "--seed_everything": self.seed,
            "--data.global_batch_size": self.global_batch_size,
            "the length of an epoch": self.steps_per_epoch,
        }
        val = self.splits["val"].summary.fingerprint if "val" in self.splits else None
        reading = {"column_names": self.column_names, "column_count": self.column_count} | self._reading()
        return {"plan": plan, "val": val, "begun": self.trainer is None or self.trainer.global_step > 0} | reading

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Tokenise as the checkpoint's run did, and refuse to continue it on another plan."""
        self.column_names = self.column_names or state_dict["column_names"]
        self.column_count = self.column_count or state_dict.get("column_count")
        self._trained_fingerprint = training_fingerprint(state_dict)
        if self.trainer is None or not (stage := self.trainer.state.fn):
            return
        # Lightning reads a checkpoint after `setup`, and its model may have had other tokens.
        if (theirs := input_format.stored_reading(state_dict)) != self._reading():
            cast(Model, self.trainer.lightning_module).take_input_format(theirs)
            self.unload()
            self.setup(stage)
        if stage == "fit" and state_dict.get("begun", True):  # The tuner changes the plan, and goes back to step 0.
            self.require_same_plan(state_dict)

    def require_same_plan(self, state_dict: dict[str, Any]) -> None:
        """Raise unless the steps hold the same examples as when `state_dict` was taken."""
        for name, value in self.state_dict()["plan"].items():
            if state_dict["plan"][name] != value:
                raise DataError(f"{name} has changed since the checkpoint. Put it back, or start a new run.")
