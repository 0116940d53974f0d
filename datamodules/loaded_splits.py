"""Makes splits of examples from the entries of the token cache, and warns of what is doubtful in them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from datamodules.batching.examples import Examples
from datamodules.batching.plan import FROM_THE_BEGINNING
from datamodules.encoding.window_kinds import WINDOW_KINDS
from datamodules.entries import Entries
from datamodules.errors import ColumnError, DataError
from datamodules.pipeline import Pipeline
from datamodules.sources.splits import Sources
from datamodules.tokens.cache import Stored
from datamodules.tokens.long_rows import for_training
from datamodules.tokens.origins import WithOrigins
from datamodules.tokens.overlap import TrainingInputs
from datamodules.tokens.split import Split, split_warnings
from datamodules.tokens.views import StridedSubset
from datamodules.trained_rows import TrainedRows

SPLITS_OF_STAGE = {"fit": ("train", "val", "test"), "validate": ("val",), "test": ("test",), "predict": ("predict",)}
"""A stage needs the first of its splits, and loads the others if they exist."""
NO_VALIDATION = "There is no validation data, so the epoch's mean training loss picks the best checkpoint."


class NamedSplits(Mapping[str, Split]):
    """The splits that have been loaded, by name. A subclass loads them.

    Attributes:
        checkpoint_fingerprint: The fingerprint of the split that the model was trained on, if a checkpoint gave one.
        plan_start: Where in the run the training split came into use. It is later than step 0 in a later stage.
    """

    def __init__(self) -> None:
        self.checkpoint_fingerprint: str | None = None
        self.plan_start = FROM_THE_BEGINNING
        self._splits: dict[str, Split] = {}

    def __getitem__(self, name: str) -> Split:
        return self._splits[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._splits)

    def __len__(self) -> int:
        return len(self._splits)


class LoadedSplits(NamedSplits):
    """The splits of one task, which come from its entries in the token cache.

    Args:
        pipeline: Returns the task's pipeline.
        sources: The sources of all splits.
        entries: Their tokens.
        trained_rows: Finds the model's training inputs where its run has not kept them.
        max_val_examples: The most examples to validate on, if there is a limit.
        warn: Takes the warnings about the data.

    Attributes:
        training_inputs: The inputs that the model was trained on. Until it is set, the training source is used.
        base_inputs: The inputs that the model had been trained on before this run. Set it before loading.
        lack_of_validation: The warning for a training split that comes without a validation split.
    """

    def __init__(
        self,
        pipeline: Callable[[], Pipeline],
        sources: Sources,
        entries: Entries,
        trained_rows: TrainedRows,
        max_val_examples: int | None,
        warn: Callable[[list[str]], None],
    ) -> None:
        super().__init__()
        self.training_inputs: TrainingInputs | None = None
        self.base_inputs = TrainingInputs()
        self.lack_of_validation = NO_VALIDATION
        self._pipeline = pipeline
        self._sources = sources
        self._entries = entries
        self._trained_rows = trained_rows
        self._max_val_examples = max_val_examples
        self._warn = warn
        self._sought_names: set[str] = set()
        self._validates_on_training_rows = False

    def load(self, stage: str) -> None:
        """Load the splits of `stage` that have not been looked for yet. Raise if the one that it needs is absent."""
        self.load_only(SPLITS_OF_STAGE[stage])
        if stage == "fit":
            self._entries.require_groups_apart_from_labels()

    def load_only(self, names: Sequence[str]) -> None:
        """Load some splits, unless they have been looked for. Raise if the first is absent, or trains on nothing."""
        for name in names:
            if name not in self._sought_names:
                self._load_split(name)
                self._sought_names.add(name)
        needed = names[0]
        if needed not in self._splits:
            raise DataError(f"There is no {needed} data. Give --data.{needed}.")
        if needed == "train" and len(self._splits["train"].examples) == 0:
            reason = WINDOW_KINDS[self._pipeline().windowing].untrained_reason
            raise DataError(f"No row is left to train on: all {reason}.")

    def forget(self) -> None:
        """Drop all that depends on the tokenizer. The next `load` reads again, or finds the cache."""
        self._splits = {}
        self._sought_names = set()
        self._entries.forget()

    def validate_on_training_rows(self) -> None:
        """Let the training split, which has to be loaded, stand in for the validation split that a run lacks."""
        train = self._splits["train"]
        rows = self._pipeline().examples("val", train.stored)  # Training may take single windows for examples.
        self._splits["val"] = replace(train, examples=StridedSubset(rows, self._max_val_examples or len(rows)))
        self._validates_on_training_rows = True

    def describe_hold_out(self) -> str:
        """Say that the validation rows are held out, and which they are if groups or times have decided."""
        description = self._entries.of("train")[0].account.held_out
        return f"held out of train: {description}" if description else "held out of train"

    def recover_training_inputs(self) -> TrainingInputs:
        """Read the training source, to find the inputs of a model whose run has not kept them."""
        return self._trained_rows.recover(self.checkpoint_fingerprint)

    def examples_to_score(self, name: str) -> Examples:
        """Return the examples of val or test, each of which says whether the model was trained on it."""
        split = self._splits[name]
        if self.training_inputs is None:
            if self._entries.source_split(name) == "train":  # The rows that were not held out are read already.
                return self._entries.training_inputs().mark_seen(split)
            self.training_inputs = self.recover_training_inputs()
        self.training_inputs = self._trained_rows.with_groups(self.training_inputs)
        if not self._validates_on_training_rows:
            self._warn(self.training_inputs.overlap_warnings(name, split))
        return self.training_inputs.mark_seen(split)

    def _load_split(self, name: str) -> None:
        """Add a split, if it has any data."""
        try:
            stored, reports = self._entries.parts(name)
        except ColumnError as error:
            # Benchmarks such as GLUE publish their test rows without labels, beside the training file.
            if name != "test" or self._sources.given[name]:
                raise
            fault = str(error).partition(". It")[0]
            self._warn([f"test: left out {fault}. It can be given to predict."])
            return
        if not stored:
            if name == "val" and "train" in self._splits and not self._entries.is_cross_validated:
                self._warn([self.lack_of_validation])
            return

        split = Split(self._examples(name, stored), stored, reports)
        self._splits[name] = split
        pipeline = self._pipeline()
        self._warn(self._sources.notes(name))
        self._warn(split_warnings(name, split, pipeline.max_input_length, pipeline.windowing))
        if name == "train":
            base_inputs = self._trained_rows.with_groups(self.base_inputs)
            self.training_inputs = self._entries.training_inputs().with_base(base_inputs)
            if self._entries.is_cross_validated:  # These are the rows that its folds score.
                self._warn(self.training_inputs.base_warnings(name, split))
            self._warn(pipeline.labels.training_warnings(split))
        elif name != "predict":
            self._warn(pipeline.labels.evaluation_warnings(name, split))
            if self.training_inputs is not None:
                self._warn(self.training_inputs.overlap_warnings(name, split))

    def _examples(self, name: str, stored: list[Stored]) -> Examples:
        """Return the task's examples, with the origin of each evaluated row, and within `max_val_examples`."""
        pipeline = self._pipeline()
        examples = pipeline.examples(name, stored)
        has_one_example_a_row = len(stored) == 1 and len(stored[0]) == len(examples)
        if name == "train" and has_one_example_a_row:
            return for_training(examples, stored[0], pipeline.windowing, pipeline.max_input_length, pipeline.seed)
        if name != "train" and self._entries.is_by_row(name) and has_one_example_a_row:
            examples = WithOrigins(examples, stored[0])
        if name == "val" and self._max_val_examples is not None:
            examples = StridedSubset(examples, self._max_val_examples)
        return examples
