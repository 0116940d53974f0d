"""Holds a run's checked settings, and builds the run's objects from them."""

from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import yaml
from jsonargparse import Namespace
from lightning import seed_everything
from lightning.pytorch.cli import LightningArgumentParser, instantiate_class

from callbacks import BestCheckpoint
from datamodules import TextDataModule
from lit_models import TextModule
from lit_models.training.torch_optimizers import TorchOptimizers
from lit_runner import options
from lit_runner.errors import UsageError, exit_status
from lit_runner.loggers.wandb import WandbOptions
from lit_runner.runs.absolute_paths import with_absolute_paths
from lit_runner.runs.settings import CHOSEN, Settings

# These options say what one command is to do. They are no part of the run, and are not stored.
_COMMAND_OPTIONS = (
    "config", "run_dir", "overwrite", "ckpt_path", "output", "wrong_labels", "dump", "trials", "minutes", "space",
    "explain",
)  # fmt: skip
_SECTIONS_WITH_A_CLASS = ("model", "data", "optimizer", "lr_scheduler")
_LARGEST_SEED = 2**32 - 1


def _refuse_command_options(names: Iterable[str]) -> None:
    for name in names:
        if name in _COMMAND_OPTIONS:
            raise UsageError(f"{name} is an option of one command, and not a setting of the run. Leave it out.")


def given_names(values: Namespace) -> frozenset[str]:
    """Return the names of the flags in a result that the parser has given without defaults."""
    sections = values.as_dict()
    sections.pop(CHOSEN, None)
    return frozenset(Settings(sections).flat)


@dataclass(frozen=True)
class RunConfig:
    """Every setting of a run, checked and with the defaults filled in. One config can start any number of runs.

    It contains the passwords and keys that a run needs. Store or show only `settings()`, which leaves them out.

    Attributes:
        parser: The parser that has checked the values, and that builds the objects.
        values: The parser's result. To change a value, use `with_changes`.
        given: The names of the options that a config or a flag has set. The task may choose the others.
        plain: For a bundled task config, the settings of its twin in `configs/plain/`.
        name: The start of the default run folder's name.
        options_for_new_files: The data options that are meant for a file that the run did not begin with.
    """

    parser: LightningArgumentParser = field(repr=False, compare=False)
    values: Namespace = field(repr=False)
    given: frozenset[str]
    plain: Mapping[str, Any] = field(default_factory=dict)
    name: str = "run"
    options_for_new_files: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        if not 0 <= self.values.seed_everything <= _LARGEST_SEED:
            raise UsageError(f"--seed_everything must be from 0 to {_LARGEST_SEED}.")
        if self.values.folds is not None and (self.values.folds < 0 or self.values.folds == 1):
            raise UsageError("--folds must be at least 2, or 0 for one run with a hold-out.")
        if self.values.seeds is not None and self.values.seeds < 1:
            raise UsageError("--seeds must be at least 1.")
        if self.values.max_tokens is not None and self.values.max_tokens < 1:
            raise UsageError("--max_tokens must be at least 1.")
        for section in ("model", "data"):
            # The parser passes what is under dict_kwargs to the constructor, unchecked.
            unchecked_names = list(self.values[section].get("dict_kwargs") or ())
            if unchecked_names:
                raise UsageError(f"There is no option --{section}.{unchecked_names[0]}. See --help.")

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any], name: str = "run") -> Self:
        """Check settings that are laid out as in a config file."""
        _refuse_command_options(settings)
        parser = options.OptionParser(dump_header=None)
        options.add_run_options(parser)
        options.add_class_options(parser)
        values = parser.parse_object(deepcopy(dict(settings)))
        given = given_names(parser.parse_object(deepcopy(dict(settings)), defaults=False))
        return cls(parser, with_absolute_paths(values), given, name=name)

    def with_changes(self, changes: Mapping[str, Any]) -> Self:
        """Return the config of another run. The changes go by the names of their flags, as in `{"model.lr": 0.001}`."""
        _refuse_command_options(changes)
        values = self.values.clone()
        for name in _COMMAND_OPTIONS:
            values.pop(name, None)
        for name, value in changes.items():
            section, _, option = name.partition(".")
            if section in _SECTIONS_WITH_A_CLASS and option:
                values[f"{section}.init_args.{option}"] = value
            else:
                values[name] = value
        checked_values = self.parser.parse_object(values)
        return replace(self, values=with_absolute_paths(checked_values), given=self.given.union(changes))

    def settings(self) -> Settings:
        """Return the settings as a run stores them."""
        dumped = yaml.safe_load(self.parser.dump(self.values, skip_unset=False))
        return Settings({name: value for name, value in dumped.items() if name not in (*_COMMAND_OPTIONS, CHOSEN)})


def _instantiate(parser: LightningArgumentParser, values: Namespace) -> Namespace:
    """Build the objects that some values describe, and raise a constructor's own error if it has one."""
    try:
        return parser.instantiate(values)
    except ValueError as wrapper:
        # jsonargparse buries a constructor's error under a list of the types that it tried.
        # Walk down the chain to the first error that we report to users, which is one with an exit status.
        cause: BaseException | None = wrapper
        while cause is not None and exit_status(cause) is None:
            cause = cause.__cause__ or cause.__context__
        raise cause or wrapper from None


def _build_torch_object(class_and_arguments: dict[str, Any], first_argument: Any) -> Any:
    return instantiate_class((first_argument,), class_and_arguments)


def _torch_builder(section: Namespace | None) -> Callable[[Any], Any] | None:
    """Return a function that builds `--optimizer` from parameters, or `--lr_scheduler` from an optimiser."""
    if not section:
        return None
    return partial(_build_torch_object, section.as_dict())


class RunParts:
    """The objects of one run, newly built from its config. They have loaded nothing yet, and serve this run only.

    Building them seeds the random generators.

    Attributes:
        checkpoint: The callback that saves the run's checkpoints.
        trainer_options: The arguments for Lightning's trainer, with the user's callbacks and loggers already built.
            The trainer itself is built later, because it needs the run folder.
        folds: How many folds cross-validate the run, or 0. With folds, its own data module holds out no rows.
        seeds: With how many seeds it is repeated, counting its own.
    """

    def __init__(self, run_config: RunConfig) -> None:
        seed_everything(run_config.values.seed_everything, workers=True, verbose=False)
        built = _instantiate(run_config.parser, run_config.values)
        self.run_config = run_config
        self.model: TextModule = built.model
        self.datamodule: TextDataModule = built.data
        self.checkpoint: BestCheckpoint = built.checkpoint
        self.wandb: WandbOptions = built.wandb
        self.trainer_options: Namespace = built.trainer
        self.max_tokens: int | None = built.max_tokens
        self.val_every_n_steps: int | None = built.val_every_n_steps
        self.tensorboard: bool = built.tensorboard
        self.fit_memory: bool = built.fit_memory
        optimizer = _torch_builder(built.get("optimizer"))
        lr_scheduler = _torch_builder(built.get("lr_scheduler"))
        if optimizer or lr_scheduler:
            self.model.torch_optimizers = TorchOptimizers(optimizer=optimizer, lr_scheduler=lr_scheduler)
        self.folds: int = built.folds or 0
        self.seeds: int = built.seeds or 1
        self.datamodule.hold_out.is_left_to_folds = self.folds > 0

    @cached_property
    def settings(self) -> Settings:
        """The settings as the run stores them."""
        return self.run_config.settings()

    def build_modules(self, changes: Mapping[str, Any]) -> tuple[TextModule, TextDataModule]:
        """Build another module and data module, with some options changed. They are no part of the run."""
        sections = Namespace(model=self.run_config.values.model, data=self.run_config.values.data).clone()
        for name, value in changes.items():
            section, _, option = name.partition(".")
            if section in sections:
                sections[f"{section}.init_args.{option}"] = value
        built = _instantiate(self.run_config.parser, sections)
        built.data.hold_out.is_left_to_folds = bool(changes.get("folds", self.folds))
        return built.model, built.data

    def settle(self, values: Mapping[str, Any], chosen_names: Iterable[str]) -> None:
        """Give open options their values. The module and the data module are built again, so call it before they load.

        The settings then have `chosen_names` under "chosen". A trainer that exists has to be updated by the caller.
        """
        changes = {name: value for name, value in values.items() if value != self.settings.flat[name]}
        self.folds = changes.get("folds", self.folds) or 0
        if any(name.startswith(("model.", "data.", "folds")) for name in changes):
            torch_optimizers = self.model.torch_optimizers
            self.model, self.datamodule = self.build_modules(values)
            self.model.torch_optimizers = torch_optimizers
        for name, value in changes.items():
            section, _, option = name.partition(".")
            if section == "checkpoint":
                setattr(self.checkpoint, option, value)
            elif section == "trainer":
                self.trainer_options[option] = value
        settings = self.settings.with_values(changes)
        self.settings = settings.with_chosen({name: settings.flat[name] for name in chosen_names})

    def settled_config(self, settled_names: Iterable[str]) -> RunConfig:
        """Return a config that leaves nothing to choose: it gives the named options the values that they have now."""
        values = {name: self.settings.flat[name] for name in settled_names}
        return replace(self.run_config.with_changes(values | {CHOSEN: None}), plain={})

    def record_precision(self, precision: str | int) -> None:
        """Put the precision that was chosen for the hardware into the settings. The config stays as it was given."""
        nested = self.settings.nested
        trainer_settings = nested["trainer"] | {"precision": precision}
        self.settings = Settings(nested | {"trainer": trainer_settings})
