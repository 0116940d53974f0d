"""The base class of all data modules: from sources, through the token cache, to batches."""

import inspect
import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Literal, cast

from lightning import LightningDataModule

from datamodules import input_format, state
from datamodules.batching.examples import Examples
from datamodules.batching.loader import StepLoader
from datamodules.batching.loaders import BatchOptions, Loaders
from datamodules.batching.plan import FROM_THE_BEGINNING
from datamodules.batching.timeline import Timeline
from datamodules.contract import Model
from datamodules.entries import Entries
from datamodules.errors import DataError, require_at_least
from datamodules.folds import Fold
from datamodules.hold_out import HoldOut
from datamodules.input_format import Reading
from datamodules.labels.base import Labels
from datamodules.loaded_splits import LoadedSplits
from datamodules.model_agreement import ModelAgreement, TextSettings
from datamodules.pipeline import Pipeline
from datamodules.read_settings import ReadSettings
from datamodules.sources.cells import BadRowError
from datamodules.sources.kept import ALL, kept_names
from datamodules.sources.reader import Reader
from datamodules.sources.record import Record
from datamodules.sources.roles import Role
from datamodules.sources.splits import Sources
from datamodules.sources.table import ReadOptions, Shard
from datamodules.state import DataState
from datamodules.tokens.building import RecordEncoder
from datamodules.tokens.cache import Encoded, Stored, default_cache_dir
from datamodules.tokens.overlap import TrainingInputs
from datamodules.tokens.row_encoding import encode_rows
from datamodules.tokens.rows import RowExamples
from datamodules.tokens.tokenizing import RowFormat, ThreadLocalTokenizer
from datamodules.tokens.views import spaced_sample
from datamodules.trained_rows import TrainedRows

log = logging.getLogger(__name__)


class TextDataModule(LightningDataModule):
    """Reads text from files or from memory, tokenises it, and serves it in packed batches.

    This is the base class of all data modules. A task of your own starts from `TextToTextDataModule` or
    `LabelledTextDataModule`.

    Attributes:
        global_batch_size: The number of examples in one optimiser step, over all devices and accumulation steps.
        sources: The files, or the data in memory, of each split.
        read_settings: How the sources are read, and which columns the training data had.
        hold_out: Chooses the training rows to validate on, if there is no validation source.
        entries: The tokenised sources, in the cache.
        batching: The options that shape batches and change no result of training.
        splits: The splits that have been loaded, by name.
        warnings: The warnings that have been logged about the data.
        prefix: The text that is put before every input.
        max_target_length: The most tokens of a target. It is `None` if the task does not tokenise its targets.
    """

    # A task sets `labels` and overrides `roles`. The other hooks have defaults for a table with one example in each
    # row. The data goes through them in this order:
    #     shard_groups -> reader (roles) -> records -> encoder (encode, reserved_token_ids) -> examples
    # Two more hooks, `connect` and `input_format`, are for what the data and the model have to agree on.

    labels: Any = Labels()
    """The kind of label, a subclass of `Labels`. It parses and checks targets, and gives examples their labels."""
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
        "group_column",
    )
    """The options that describe the training file. They may not fit a file that is given after training."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # A subclass's own option of this name may mean another size, so it must not set `global_batch_size`.
        if "batch_size" in inspect.signature(cls.__init__).parameters and "batch_size" not in vars(cls):
            cls.batch_size = None  # type: ignore[assignment]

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
        group_column: int | str | None = None,
        time_column: int | str | None = None,
        date_order: Literal["dmy", "mdy", "ymd", "number"] | None = None,
        fold: str | None = None,
        long_inputs: Literal["windows", "truncate"] | None = None,
    ) -> None:
        """Set up the data. No file is read until it is needed.

        Args:
            train: The training data. It is a file, a folder, a glob, a URL, `hf:NAME` for a Hugging Face data set,
                `sample:NAME` for a bundled sample, or a list of these. In a folder, files that have `val` or `test` in
                their names become those splits. In Python it may also be a data frame, a `Dataset`, a `DatasetDict`, or
                a list of rows or texts.
            val: The validation data, in any form that `train` takes. By default it is the validation split that comes
                with `train`, or else rows that are held out of `train`.
            test: The test data, in any form that `train` takes. By default it is the test split that comes with
                `train`, if there is one.
            predict: The data to make predictions for, in any form that `train` takes. It needs no labels or targets.
            val_fraction: The share of `train` to hold out for validation if there is no validation data. With 0,
                nothing is held out. By default 500 rows are held out, but at least 5% and at most 20% of all, with a
                row of each class where that is possible. For pretraining, the default is 5% of the documents.
            input_column: The column of the input text, by its name or its position from 0. By default it is inferred
                from the names and the content of the columns.
            global_batch_size: The number of examples in one optimiser step, over all devices and accumulation steps.
            eval_batch_size: The number of examples in one batch of validation, testing or prediction, over all devices.
                By default it is that of one accumulation step of training. A model that generates text takes more by
                default, as many as fit into 512 MiB of attention cache.
            max_val_examples: Validate on at most this many examples, which are evenly spaced over the validation data.
                By default all are used.
            max_input_length: The most tokens that the model reads at once. It is lowered if the model has fewer
                positions. `long_inputs` says what happens to a longer text.
            packing: Whether to put several examples into each row of a batch, in place of padding. This changes the
                speed, and not the loss.
            static_shapes: Whether to give all batches of a split one of at most four shapes, for devices that compile
                each new shape. This adds some padding, and does not change the loss. By default it is on for the
                accelerators `xla`, `tpu`, `neuron` and `npu`, and for training on `mps` or with `--model.compile`.
            num_workers: The number of background threads that tokenise the data and build batches. By default no such
                thread tokenises, and one builds batches unless the model runs on the CPU.
            cache_dir: The folder that keeps tokenised data and downloads. By default it is `$LIT_TEXT_CACHE`, or else
                `~/.cache/lit-text`.
            encoding: The encoding of text files, such as `utf-16` or `cp1252`. By default it is detected.
            delimiter: The character between the cells of a table, or one of the names `tab`, `comma`, `semicolon` and
                `bar`. By default it is detected.
            header: Whether a table has a row of column names. By default this is inferred from its first rows.
            sheet: The name of the sheet to read from an Excel workbook. It is needed only if several sheets have
                content.
            skip_bad_rows: Whether to skip the rows that cannot be used, and report how many there were. By default the
                first such row is an error.
            trust_pickle: Whether to load data from pickle files. By default they are refused, because loading one can
                run any code.
            tokenizer: The model's tokenizer, for using the data module without a trainer. By default it is taken from
                the model in the trainer.
            seed: The seed for the order of examples, for dropout, and for the masks of pretraining. By default it is
                the seed that was given to `seed_everything`, or else 0.
            input_template: A template that builds the input from several columns, which it names in braces, such as
                `"question: {question} context: {context}"`. The saved model keeps the template, and takes the same
                fields when it predicts. By default the input is one column, unless the file's layout brings a template,
                as SQuAD's does. Tagging and extractive QA take no template.
            keep_columns: The columns of `test` and `predict` to copy unchanged into each prediction. Give a list such
                as `[id, date]`, or `all`. By default none is copied.
            group_column: A column that puts rows into groups, such as a customer's id, by its name or its position from
                0. A group is never split between training and validation, and counts as one observation in confidence
                intervals. By default only the rows of one passage, document or conversation are grouped.
            time_column: A column of dates or numbers, by its name or its position from 0. The latest rows by this
                column are the ones held out for validation. By default time plays no part in the hold-out.
            date_order: How to read the dates in `time_column`. With `dmy`, `mdy` or `ymd`, a date such as 03/04/24 has
                the day, the month or the year first. With `number`, 030424 is a plain number. By default the order is
                inferred, and dates that have several readings are an error.
            fold: The fold of a cross-validation to validate on, such as `2/5` for the second of five. `--folds` sets
                this for each of its runs. By default the hold-out follows `val_fraction`.
            long_inputs: What to do with a text of more than `max_input_length` tokens. With `windows` the model reads
                all of it, in several windows, and with `truncate` the text is cut off. By default a new model uses
                windows if its task has them, and a trained model does as it did in training.
        """
        super().__init__()
        require_at_least(
            1, global_batch_size=global_batch_size, eval_batch_size=eval_batch_size, max_val_examples=max_val_examples
        )
        require_at_least(3, max_input_length=max_input_length)
        require_at_least(0, num_workers=num_workers)
        if input_template is not None and input_column is not None:
            raise DataError("--data.input_template names the input's columns. Leave out --data.input_column.")

        self.cache_dir = Path(cache_dir).expanduser() if cache_dir else default_cache_dir()
        self.tokenizer = tokenizer
        self.seed = int(os.environ.get("PL_GLOBAL_SEED", 0)) if seed is None else seed
        self.global_batch_size = global_batch_size
        self.input_column = input_column
        self.max_input_length = max_input_length
        self.max_target_length: int | None = None
        self.prefix = ""

        self.sources = Sources({"train": train, "val": val, "test": test, "predict": predict}, self.cache_dir)
        self.hold_out = HoldOut(
            val_fraction,
            self.sources,
            has_group_column=group_column is not None,
            has_time_column=time_column is not None,
            date_order=date_order,
            fold=None if fold is None else Fold.parse(fold),
        )
        read_options = ReadOptions.checked(
            encoding,
            delimiter,
            template=input_template,
            header=header,
            sheet=sheet,
            skip_bad_rows=skip_bad_rows,
            trust_pickle=trust_pickle,
        )
        self.read_settings = ReadSettings(
            read_options,
            keep_columns=kept_names(keep_columns),
            keeps_all=keep_columns == ALL,
            group_column=group_column,
            time_column=time_column,
        )
        self.entries = Entries(
            pipeline=self._pipeline,
            sources=self.sources,
            read_settings=self.read_settings,
            hold_out=self.hold_out,
            cache_dir=self.cache_dir,
            workers=num_workers or 0,
        )
        self.splits = LoadedSplits(
            pipeline=self._pipeline,
            sources=self.sources,
            entries=self.entries,
            trained_rows=TrainedRows(self.entries, self.sources, self.read_settings),
            max_val_examples=max_val_examples,
            warn=self._warn,
        )
        self.batching = BatchOptions(
            eval_batch_size=eval_batch_size, packing=packing, static_shapes=static_shapes, num_workers=num_workers
        )

        self.warnings: list[str] = []
        self._agreement = ModelAgreement(self.read_settings, self.hold_out, self.batching, long_inputs)

    @property
    def batch_size(self) -> int:
        """This is `global_batch_size`, under the name that Lightning's tuner looks for."""
        return self.global_batch_size

    @batch_size.setter
    def batch_size(self, size: int) -> None:
        require_at_least(1, global_batch_size=size)
        self.global_batch_size = size

    @property
    def training_inputs(self) -> TrainingInputs | None:
        """The inputs that the model was trained on. Unless it is set, an evaluation uses the training source."""
        return self.splits.training_inputs

    @training_inputs.setter
    def training_inputs(self, inputs: TrainingInputs | None) -> None:
        self.splits.training_inputs = inputs

    # The hooks of a task. In each, `split` is "train", "val", "test" or "predict".

    def shard_groups(self, split: str) -> list[list[Shard]]:
        """Return the files of `split` in groups, each of which becomes one entry of the cache.

        By default all files are one group. Override it to keep sources apart, or to put files in pairs.
        """
        shards = [shard for source in self.sources.shards(split) for shard in source]
        return [shards] if shards else []

    def roles(self, split: str) -> list[Role]:
        """Return the columns that `split` needs: the input first, and the target last.

        Every task overrides it. Make the target optional for "predict", whose rows may have none.
        """
        raise NotImplementedError

    def reader(self, split: str) -> Reader:
        """Return a new reader for the `roles` of `split`.

        By default it prefers the column names of the training data, and a row without input is a bad row unless it is
        to be predicted for. Override it to change either.
        """
        column_names = self.read_settings.column_names
        roles = [replace(role, learned=column_names.get(role.name)) for role in self.roles(split)]
        return Reader(roles, self.read_settings.options, blank_inputs="keep" if split == "predict" else "bad")

    def records(self, split: str, shards: list[Shard], reader: Reader) -> Iterator[Record]:
        """Yield the rows of one group of shards as text, with their targets parsed by `labels`.

        Override it to clean, drop or add rows. Report a row that cannot be used with `reader.bad_row`.
        """
        records = reader.records(shards)
        if split == "predict":
            yield from records
            return
        for record in self.labels.preprocess(records, reader.account):
            try:
                yield self.labels.parse(record)
            except BadRowError as fault:
                reader.bad_row(record.place, fault)

    def encoder(self, split: str) -> RecordEncoder:
        """Return the function that tokenises records, and the settings that its result depends on.

        By default the function calls `encode` and counts the labels. Override it if your tokens depend on an option
        of your own, and add that to the settings: they are the part of the cache's key that notices a change.
        """
        tokenizers = ThreadLocalTokenizer(self.tokenizer)
        row_format = RowFormat(
            prefix=self.prefix,
            input_limit=self.max_input_length,
            target_limit=None if split == "predict" else self.max_target_length,
            as_text=tuple(self._special_as_text()),
            windowing=self._agreement.windowing(self.labels),
        )

        def encode_and_count(records: Sequence[Record]) -> Encoded:
            encoded = self.encode(split, records, tokenizers, row_format)
            if split != "predict":
                for record in records:
                    self.labels.count(record, encoded.summary)
            return encoded

        return RecordEncoder(encode_and_count, settings=row_format)

    def encode(
        self, split: str, records: Sequence[Record], tokenizers: ThreadLocalTokenizer, row_format: RowFormat
    ) -> Encoded:
        """Tokenise some records into the Arrow columns that the cache keeps.

        Override it, together with `examples`, if an example is not one tokenised row. It may run in several threads
        at once, so take the tokenizer from `tokenizers.get()`.
        """
        return encode_rows(records, tokenizers, row_format)

    def reserved_token_ids(self) -> set[int]:
        """Return the special tokens that are recognised when they appear in a text. Others are read as plain text.

        Extend the set with any token that users write on purpose, such as the mask token.
        """
        fixed_text = input_format.fixed_text(self.prefix, self.read_settings.options.template)
        fixed_ids = self.tokenizer(fixed_text, add_special_tokens=False)["input_ids"]
        return {self.tokenizer.unk_token_id, *fixed_ids, *self._agreement.needs.extra_token_ids}

    def examples(self, split: str, stored: list[Stored]) -> Examples:
        """Return the examples of `split`. `stored` has what `encode` made, one part for each group of shards.

        Override it to read columns of your own, or to add noise that changes with the epoch.
        """
        if split == "predict":
            return RowExamples(stored[0])
        return self.labels.examples(stored[0])

    def connect(self, model: Model, stage: str) -> None:
        """Adapt the settings to a `lit_models` module, and give it the input format and the labels.

        This runs before the module's weights are loaded, and may run more than once. Override it to choose a setting
        by the model's tokenizer, such as a prefix, and then call `super().connect`.
        """
        if self.labels.kind is not None and self.labels.kind not in model.spec.label_kinds:
            raise DataError(
                f"--model {type(model).__name__} does not go with --data {type(self).__name__}. "
                "Start from the task's own config."
            )
        if stage == "fit":
            self.hold_out.require_use_of_times()
        needs = model.needs()
        if self.tokenizer is None:
            self.tokenizer = model.tokenizer
        elif model.backbone.characters:  # A script may have given the tokenizer that the model had before.
            self._follow_tokenizer(model)
        self.max_input_length = min(self.max_input_length, needs.max_positions)
        if self.max_target_length is not None:
            self.max_target_length = min(self.max_target_length, needs.max_positions)
        self._agreement.follow(
            input_format.for_stage(needs, stage),
            stage,
            self.max_input_length,
            has_input_column=self.input_column is not None,
        )
        template = self.read_settings.options.template
        self._warn(input_format.mismatch_warnings(needs, self.prefix, template, stage))
        input_format.require_room_beside_template(self.tokenizer, self.prefix, template, self.max_input_length)
        model.input_format = self.input_format()
        self.labels.connect(model, stage)

    def input_format(self) -> dict[str, Any]:
        """Return how texts become inputs. The model stores it, and its folder is served by it.

        Extend it with whatever your task's handler needs to know. The values have to be plain enough for JSON.
        """
        fields: dict[str, Any] = {
            "prefix": self.prefix,
            "max_input_length": self.max_input_length,
            "max_target_length": self.max_target_length,
            **self._reading(),
        }
        if self.labels.generates:
            fields["seed"] = self.seed
        if self.read_settings.column_names:
            fields["columns"] = dict(self.read_settings.column_names)
        return fields

    # Agreeing with a model.

    def setup(self, stage: str) -> None:
        """Load the splits of `stage`. Every process does so, and the cache's lock lets one on each node tokenise."""
        stage = getattr(stage, "value", stage)  # Lightning passes an enum.
        if self.trainer is None:
            self.load(stage)
        else:
            if stage == "fit" and self.trainer.global_step == 0:  # A checkpoint's start is loaded after this.
                self.splits.plan_start = FROM_THE_BEGINNING
            self.prepare(cast(Model, self.trainer.lightning_module), stage)
            if stage == "fit":
                self._loaders().make_room_for_windows(self.splits["train"].examples, self.seed, self.max_input_length)

    def prepare(self, model: Model, stage: str) -> None:
        """Connect to `model`, load the splits of `stage`, and have the model check the training examples."""
        self._switch_to(model)
        self.connect(model, stage)
        self.load(stage)
        model.input_format = self.input_format()  # Reading the data may have set a template.
        examples = spaced_sample(self.splits["train"].examples) if stage == "fit" else None
        self._warn(model.warnings(examples))

    def _switch_to(self, model: Model) -> None:
        """Undo the changes that `connect` made for another model. Several models may share one data module."""
        current = TextSettings(self.tokenizer, self.max_input_length, self.max_target_length, self.prefix)
        restored = self._agreement.undo_for_other_model(model.tokenizer, current)
        if restored is not None:
            self.tokenizer = restored.tokenizer
            self.max_input_length = restored.max_input_length
            self.max_target_length = restored.max_target_length
            self.prefix = restored.prefix
            self.warnings = []
            self.splits.forget()
        self._agreement.accept_model(model.tokenizer, own_tokenizer=self.tokenizer)

    def _follow_tokenizer(self, model: Model) -> None:
        """Take the model's tokenizer, and drop the tokens of another."""
        if self.tokenizer is model.tokenizer:
            return
        self.tokenizer = model.tokenizer
        self._agreement.note_new_tokenizer(model.tokenizer)
        self.splits.forget()

    def _special_as_text(self) -> list[int]:
        return input_format.special_as_text(self._agreement.needs, self.tokenizer, self.reserved_token_ids())

    def _reading(self) -> Reading:
        return self._agreement.reading(self.labels, self._special_as_text())

    # From sources to splits.

    def load(self, stage: str) -> None:
        """Read and tokenise the splits of `stage`, or find them in the cache. It needs a tokenizer, and no model."""
        if self.tokenizer is None:
            raise DataError("The data module has no tokenizer: pass it tokenizer=model.tokenizer.")
        self.splits.load(stage)

    def _pipeline(self) -> Pipeline:
        windowing = self._agreement.windowing(self.labels)
        return Pipeline(
            shard_groups=self.shard_groups,
            reader=self.reader,
            records=self.records,
            encoder=self.encoder,
            examples=self.examples,
            labels=self.labels,
            tokenizer=self.tokenizer,
            max_input_length=self.max_input_length,
            windowing=windowing,
            reads_whole_texts=windowing is not None or self.labels.long_input_choices == ("windows",),
            seed=self.seed,
            task_class=type(self),
        )

    def _warn(self, messages: list[str]) -> None:
        """Log the messages that have not been logged before."""
        for message in messages:
            if message not in self.warnings:
                self.warnings.append(message)
                log.warning("%s", message)

    # From splits to batches.

    @property
    def steps_per_epoch(self) -> int:
        """The number of optimiser steps in an epoch, which `limit_train_batches` may shorten."""
        return self._loaders().steps_per_epoch(self.splits["train"].examples)

    def epoch_plan(self) -> Timeline:
        """Return how the run's steps fall into epochs, and how many tokens they hold."""
        return self._loaders().timeline(self.splits["train"].examples, self.seed)

    def train_dataloader(self) -> StepLoader:
        examples = self.splits["train"].examples
        return self._loaders().for_training(examples, seed=self.seed, class_weights=self.labels.loss_weights)

    def val_dataloader(self) -> StepLoader | list[StepLoader]:
        return self._evaluation_loader("val")

    def test_dataloader(self) -> StepLoader | list[StepLoader]:
        return self._evaluation_loader("test")

    def predict_dataloader(self) -> StepLoader | list[StepLoader]:
        return self._evaluation_loader("predict")

    def _evaluation_loader(self, name: str) -> StepLoader | list[StepLoader]:
        if name not in self.splits:
            return []  # Lightning then skips that loop.
        examples = self.splits[name].examples if name == "predict" else self.splits.examples_to_score(name)
        return self._loaders().for_evaluation(name, examples, generates=self.labels.generates)

    def _loaders(self) -> Loaders:
        return Loaders(
            trainer=self.trainer,
            needs=self._agreement.needs,
            pad_id=self.tokenizer.pad_token_id or 0,
            global_batch_size=self.global_batch_size,
            options=self.batching,
            start=self.splits.plan_start,
        )

    # Checkpoints. Lightning annotates the state as a dict, and mypy does not accept a TypedDict for that.

    def state_dict(self) -> DataState:  # type: ignore[override]
        """Return what a run needs to continue on the same examples."""
        if "train" not in self.splits:
            return {}
        return {
            "plan": state.plan_state(
                fingerprint=self.splits["train"].summary.fingerprint,
                seed=self.seed,
                global_batch_size=self.global_batch_size,
                steps_per_epoch=self.steps_per_epoch,
            ),
            "val": self.splits["val"].summary.fingerprint if "val" in self.splits else None,
            "begun": self.trainer is None or self.trainer.global_step > 0,
            "column_names": self.read_settings.column_names,
            "column_count": self.read_settings.column_count,
            "plan_start": list(self.splits.plan_start),
            **self._reading(),
        }

    def load_state_dict(self, state_dict: DataState) -> None:  # type: ignore[override]
        """Tokenise as the checkpoint's run did, and refuse to continue it on another plan."""
        settings = self.read_settings
        settings.column_names = settings.column_names or state_dict["column_names"]
        settings.column_count = settings.column_count or state_dict.get("column_count")
        self.splits.checkpoint_fingerprint = state.training_fingerprint(state_dict)
        if self.trainer is None or not self.trainer.state.fn:
            return
        stage = self.trainer.state.fn
        # Lightning reads a checkpoint after `setup`, and the checkpoint's model may have had other tokens.
        stored_reading = state.stored_reading(state_dict)
        if stored_reading != self._reading():
            cast(Model, self.trainer.lightning_module).input_format = dict(stored_reading)
            self.splits.forget()
            self.setup(stage)
        # Lightning's tuner changes the plan and then goes back to step 0, which has to be allowed.
        if stage == "fit" and state_dict.get("begun", True):
            self.splits.plan_start = state.plan_start(state_dict)
            self.require_same_plan(state_dict)

    def require_same_plan(self, state_dict: DataState) -> None:
        """Raise unless the steps hold the same examples as when `state_dict` was taken."""
        state.require_same_plan(stored=state_dict, current=self.state_dict())
