"""The sources and the splits of a mixture, which are made of those of its parts."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from datamodules.base import TextDataModule
from datamodules.batch import Example
from datamodules.batching.examples import Annotated, Examples
from datamodules.errors import DataError
from datamodules.loaded_splits import NO_VALIDATION, SPLITS_OF_STAGE, NamedSplits
from datamodules.tokens.cache import hash_column
from datamodules.tokens.overlap import TrainingInputs
from datamodules.tokens.split import Split
from datamodules.tokens.views import Mixture, StridedSubset


@contextmanager
def naming(part: str) -> Iterator[None]:
    """Put the name of a part before the errors and the warnings of its data module."""

    def add_name(record: logging.LogRecord) -> bool:
        record.msg = f"Part {part}: {record.msg}"
        return True

    logger = logging.getLogger(TextDataModule.__module__)
    logger.addFilter(add_name)
    try:
        yield
    except DataError as error:
        raise DataError(f"Part {part}: {error}") from None
    finally:
        logger.removeFilter(add_name)


class _OfPart(Annotated):
    """Examples that say which part they are from."""

    def __init__(self, examples: Examples, part: str) -> None:
        super().__init__(examples)
        self._part = part

    def take(self, indices: np.ndarray, epoch: int) -> list[Example]:
        return [replace(example, part=self._part) for example in self._examples.take(indices, epoch)]


@dataclass(frozen=True)
class Shares:
    """How much of training each part gets. The fields are the options of `MixtureDataModule`."""

    weights: Mapping[str, float] | None
    temperature: float | None

    def check(self, names: Sequence[str]) -> None:
        """Raise unless the options give a share to each of the parts with these names."""
        if self.weights is not None and self.temperature is not None:
            raise DataError("Give --data.weights or --data.temperature, and not both.")
        if self.temperature is not None and not self.temperature > 0:
            raise DataError(f"--data.temperature must be above 0, not {self.temperature}.")
        if self.weights is None:
            return
        if set(self.weights) != set(names) or not all(0 < weight < math.inf for weight in self.weights.values()):
            raise DataError(
                f"--data.weights needs a number above 0 for each of {', '.join(names)}, not {self.weights}."
            )

    def of(self, sizes: Mapping[str, int]) -> list[float] | None:
        """Return a weight for each part, given its number of examples. None means that each counts by that."""
        if len(sizes) == 1:
            return None
        if self.weights is not None:
            return [self.weights[name] for name in sizes]
        if self.temperature is not None:
            largest = max(sizes.values())
            return [(size / largest) ** (1 / self.temperature) for size in sizes.values()]
        return None


class MixedSources:
    """Stands for the `Sources` of a mixture."""

    def __init__(self, parts: Mapping[str, TextDataModule]) -> None:
        self._parts = parts

    @property
    def given(self) -> dict[str, list[str]]:
        sources: dict[str, list[str]] = {}
        for part in self._parts.values():
            for split, names in part.sources.given.items():
                sources.setdefault(split, []).extend(names)
        return sources

    def has(self, split: str) -> bool:
        return any(part.sources.has(split) for part in self._parts.values())

    def describe(self, split: str) -> str:
        return ", ".join(filter(None, (part.sources.describe(split) for part in self._parts.values())))


def can_load(part: TextDataModule, split: str) -> bool:
    """Return whether a part has data for a split. Each part needs training data, so loading reports its lack."""
    return split == "train" or part.sources.has(split) or (split == "val" and part.hold_out.is_active)


class MixedSplits(NamedSplits):
    """Stands for the `LoadedSplits` of a mixture. Training draws by the shares, and the rest is part after part.

    Attributes:
        parts: The parts that are in use, by name.
    """

    def __init__(
        self,
        parts: Mapping[str, TextDataModule],
        shares: Shares,
        seed: int,
        max_val_examples: int | None,
        warn: Callable[[list[str]], None],
    ) -> None:
        super().__init__()
        self.parts = parts
        self._shares = shares
        self._seed = seed
        self._max_val_examples = max_val_examples
        self._warn = warn

    @property
    def training_inputs(self) -> TrainingInputs | None:
        """The inputs of all parts, once each knows its own. Any that are set hold for each part."""
        of_parts = [part.training_inputs for part in self.parts.values() if part.training_inputs is not None]
        if "train" not in self._splits or len(of_parts) < len(self.parts):
            return None
        return TrainingInputs(
            fingerprint=self._splits["train"].summary.fingerprint,
            hashes=reduce(np.union1d, (inputs.hashes for inputs in of_parts)),
            has_groups=any(inputs.has_groups for inputs in of_parts),
            base_hashes=reduce(np.union1d, (inputs.base_hashes for inputs in of_parts)),
        )

    @training_inputs.setter
    def training_inputs(self, inputs: TrainingInputs | None) -> None:
        for part in self.parts.values():
            part.training_inputs = inputs

    @property
    def base_inputs(self) -> TrainingInputs:
        """The inputs that the model had been trained on before this run. All parts have the same."""
        return next(iter(self.parts.values())).splits.base_inputs

    @base_inputs.setter
    def base_inputs(self, inputs: TrainingInputs) -> None:
        for part in self.parts.values():
            part.splits.base_inputs = inputs

    def load(self, stage: str) -> None:
        self.load_only(SPLITS_OF_STAGE[stage])

    def load_only(self, names: Sequence[str]) -> None:
        """Load some splits of each part. Raise if no part has the first."""
        needed = names[0]
        for name, part in self.parts.items():
            with naming(name):
                if can_load(part, needed):
                    part.splits.load_only(names)
        for name in names:
            self._join(name)
        if needed not in self._splits:
            raise DataError(f"There is no {needed} data. Give --data.{needed} with --data.part.")
        if needed == "train":
            if "val" in names and "val" not in self._splits:
                self._warn([NO_VALIDATION])
            for split in names[1:]:
                self._warn_of_rows_of_other_parts(split)

    def forget(self) -> None:
        self._splits = {}
        for part in self.parts.values():
            part.splits.forget()

    def describe_hold_out(self) -> str:
        return "held out of the parts' training data"

    def examples_to_score(self, split: str) -> Examples:
        """Return the examples of val or test. Each is `seen` if any part has trained on its input."""
        by_part = {}
        for name, part in self._parts_with(split).items():
            with naming(name):
                by_part[name] = part.splits.examples_to_score(split)
        for name in by_part:
            if self._count_rows_of_other_parts(name, split):
                by_part[name] = self._with_other_parts(name).mark_seen(self.parts[name].splits[split])
        self._warn_of_rows_of_other_parts(split)
        return self._mixed(split, by_part)

    def _inputs_of(self, name: str) -> TrainingInputs:
        """Return the inputs that one part has trained on. If no run has kept them, they are read from its source."""
        part = self.parts[name]
        if part.training_inputs is None:
            with naming(name):
                part.training_inputs = part.splits.recover_training_inputs()
        return part.training_inputs

    def _with_other_parts(self, name: str) -> TrainingInputs:
        """Return the training inputs of one part, with those of the others added."""
        hashes = reduce(np.union1d, (self._inputs_of(other).hashes for other in self.parts))
        return replace(self._inputs_of(name), hashes=hashes)

    def _count_rows_of_other_parts(self, name: str, split: str) -> int:
        """Count the rows of a part's split whose input only another part has trained on."""
        stored = self.parts[name].splits[split].stored
        input_hashes = hash_column(stored, "input_hash")
        if len(self.parts) == 1 or not len(input_hashes):
            return 0
        are_known_to_any = self._with_other_parts(name).holds(input_hashes)
        return int(np.sum(are_known_to_any & ~self._inputs_of(name).holds(input_hashes)))

    def _warn_of_rows_of_other_parts(self, split: str) -> None:
        for name, part in self._parts_with(split).items():
            count = self._count_rows_of_other_parts(name, split)
            if count:
                rows = part.splits[split].summary.rows
                warning = f"{split}: {count:,} of {rows:,} rows have an input that another part trains on."
                self._warn([f"Part {name}: {warning}"])

    def _parts_with(self, split: str) -> dict[str, TextDataModule]:
        return {name: part for name, part in self.parts.items() if split in part.splits}

    def _join(self, split: str) -> None:
        by_part = {name: part.splits[split] for name, part in self._parts_with(split).items()}
        self._splits.pop(split, None)
        if by_part:
            self._splits[split] = Split(
                examples=self._mixed(split, {name: loaded.examples for name, loaded in by_part.items()}),
                stored=[stored for loaded in by_part.values() for stored in loaded.stored],
                accounts=[account for loaded in by_part.values() for account in loaded.accounts],
            )

    def _mixed(self, split: str, by_part: Mapping[str, Examples]) -> Mixture:
        sources: list[Examples] = [_OfPart(examples, name) for name, examples in by_part.items()]
        if split == "val" and self._max_val_examples is not None:
            sources = [StridedSubset(examples, self._max_val_examples) for examples in sources]
        sizes = {name: len(examples) for name, examples in by_part.items()}
        return Mixture(sources, weights=self._shares.of(sizes) if split == "train" else None, seed=self._seed)


def parts_of(data: TextDataModule) -> Mapping[str, TextDataModule]:
    """Return the parts of a mixture by name. Any other data module is its own only part, and has no name."""
    splits: object = data.splits
    return splits.parts if isinstance(splits, MixedSplits) else {"": data}
