"""The options of fit, validate, test, predict and inspect, on LightningCLI."""

import inspect
from functools import partial
from typing import Any, NoReturn

import yaml
from jsonargparse import Namespace
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI, LRSchedulerTypeTuple, instantiate_class
from torch.optim import Optimizer

from callbacks import BestCheckpoint
from datamodules import TextDataModule
from datamodules.subclasses import import_modules
from lit_models import TextModule
from lit_models.training.torch_optimizers import TorchOptimizers
from lit_runner import arguments
from lit_runner.errors import UsageError, exit_status
from lit_runner.loggers.wandb import WandbOptions
from lit_runner.parse_errors import short_error
from lit_runner.runs.folder import PREDICTIONS, TEST_PREDICTIONS
from lit_runner.runs.settings import Settings, option_classes, option_defaults, with_absolute_paths

_SKIPPED = {"data": {"tokenizer", "seed"}, "checkpoint": {"dirpath"}}  # The runner sets these.
_EVALUATIONS = ("validate", "test", "predict")
_OF_ONE_INVOCATION = ("config", "run_dir", "overwrite", "ckpt_path", "output", "wrong_labels", "dump")
_TRAINER_DEFAULTS = {
    "log_every_n_steps": 10,
    "num_sanity_val_steps": 0,
    "enable_model_summary": False,
    # FSDP2 cannot gather weights into tensors that were made in inference mode.
    "inference_mode": False,
}
# The options that belong to no class: type, default, help, and the commands that have it if not all do.
_OPTIONS: dict[str, tuple[Any, ...]] = {
    "seed_everything": (int, 0, "The one seed: for the order of examples, dropout, noise and fresh weights."),
    "run_dir": (
        str | None,
        None,
        "A folder or an fsspec URL. By default runs/, the config's name and a hash of the run's settings.",
    ),
    "val_every_n_steps": (int | None, None, "Validate every so many optimiser steps. By default after each epoch."),
    "tensorboard": (bool, False, "Have fit log to TensorBoard too, in the run folder's tensorboard/."),
    "fit_memory": (bool, False, "Before step 1, have fit raise the accumulation until the heaviest step fits."),
    "overwrite": (bool, False, "Delete what an earlier run wrote in the run folder, and start anew.", "fit"),
    "dump": (bool, False, "Print only the training examples, as JSON Lines.", "inspect"),
    "ckpt_path": (str | None, None, "By default the run folder's {checkpoint}.ckpt.", "fit", *_EVALUATIONS),
    "output": (
        str | None,
        None,
        "The file to write: .csv, .tsv, .parquet, or else JSON Lines; also with .gz, and - for standard output. "
        "By default {file} in the run folder.",
        "test",
        "predict",
    ),
    "wrong_labels": (
        str | None,
        None,
        "A file for the rows whose classes are likely wrong, worst first.",
        "test",
    ),
}
_TORCH_CLASSES: dict[str, tuple[Any, str, str]] = {
    "optimizer": (Optimizer, "params", "Any torch optimiser, in place of the module's own and its schedule."),
    "lr_scheduler": (LRSchedulerTypeTuple, "optimizer", "Any torch scheduler, in place of --model.schedule."),
}

# A config may give a bare class name, which the parser looks for among the classes that are imported.
import_modules("lit_models")
import_modules("datamodules")


def _instantiate(init: dict[str, Any], argument: Any) -> Any:
    return instantiate_class((argument,), init)


def _add_torch_classes(parser: LightningArgumentParser) -> None:
    for name, (bases, given, text) in _TORCH_CLASSES.items():
        parser.add_subclass_arguments(bases, name, instantiate=False, fail_untyped=False, skip={given}, help=text)


class _Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        """Raise, where argparse would print the whole usage."""
        if not self.exit_on_error:
            super().error(message, ex)
        known = {f"{section}.{name}" for section, cls in option_classes() for name in option_defaults(cls)}
        raise short_error(message, known | {action.dest for action in self._actions})


class TextCLI(LightningCLI):
    """Parses one command's options. The modules are built, and have loaded nothing yet.

    Attributes:
        checkpoint: The run's `BestCheckpoint`.
        name: The first config's name.
        arguments: The command line as it was given.
        run_dir: As given by `--run_dir`, or by a run's own config.
    """

    model: TextModule
    datamodule: TextDataModule

    def __init__(self, command: str, args: list[str]) -> None:
        self.command = command
        self._settings: Settings | None = None
        self._wants_help = bool({"-h", "--help"} & set(args))
        with arguments.resolved([arg for arg in args if arg not in ("-h", "--help")]) as resolved:
            self.name = resolved.name
            self.arguments = resolved
            super().__init__(
                TextModule,
                TextDataModule,
                subclass_mode_model=True,
                subclass_mode_data=True,
                save_config_callback=None,
                trainer_defaults=_TRAINER_DEFAULTS,
                parser_class=_Parser,
                parser_kwargs={
                    "prog": f"lit-text {command}",
                    "usage": "%(prog)s --config CONFIG [options]",
                    "description": None,
                    "allow_abbrev": False,
                    "dump_header": None,
                },
                args=resolved.args,
                run=False,
                auto_configure_optimizers=False,
                # It would let a checkpoint's hyperparameters silently override the user's flags.
                load_from_checkpoint_support=False,
            )
        self.run_dir: str | None = self.config.run_dir or resolved.run_dir

    def add_default_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        for name, (kind, default, text, *commands) in _OPTIONS.items():
            if self.command in commands or not commands:
                filled = text.format(
                    checkpoint="last" if self.command == "fit" else "best",
                    file=PREDICTIONS if self.command == "predict" else TEST_PREDICTIONS,
                )
                parser.add_argument(f"--{name}", type=kind, default=default, help=filled)

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_subclass_arguments(TextModule, "model", required=True)
        parser.add_subclass_arguments(TextDataModule, "data", required=True, skip=set(_SKIPPED["data"]))
        parser.add_class_arguments(BestCheckpoint, "checkpoint", skip=set(_SKIPPED["checkpoint"]))
        parser.add_class_arguments(WandbOptions, "wandb")
        _add_torch_classes(parser)
        parser.add_lightning_class_args(self.trainer_class, "trainer")
        parser.set_defaults({f"trainer.{name}": value for name, value in self.trainer_defaults.items()})

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        """Parse, or print the help with the options of the task's own classes."""
        if self._wants_help:
            self._print_help(parser, args)
        self.config = with_absolute_paths(parser.parse_args(args))
        if not 0 <= self.config.seed_everything < 2**32:
            raise UsageError(f"--seed_everything must be from 0 to {2**32 - 1}.")
        for section in ("model", "data"):
            if extra := self.config[section].get("dict_kwargs"):
                raise UsageError(f"There is no option --{section}.{next(iter(extra))}. See --help.")

    def _print_help(self, parser: LightningArgumentParser, args: list[str]) -> NoReturn:
        """In subclass mode jsonargparse lists no options of the model or the data."""
        order = "Later --config files override earlier ones, and flags override them all."
        shown = _Parser(prog=parser.prog, usage=parser.usage, description=order)
        shown.add_argument(
            "--config", help="A file, a run's config.yaml, or a bundled name. It adds its task's options."
        )
        self.add_default_arguments_to_parser(shown)
        classes: dict[str, Any] = {"model": TextModule, "data": TextDataModule}
        if "--config" in args:
            built = parser.instantiate(parser.parse_args(args))
            classes = {section: type(built[section]) for section in classes}
        classes |= {"checkpoint": BestCheckpoint, "wandb": WandbOptions, "trainer": self.trainer_class}
        for section, cls in classes.items():
            summary, skipped = (inspect.getdoc(cls) or section).partition("\n")[0], set(_SKIPPED.get(section, ()))
            shown.add_class_arguments(cls, section, skip=skipped, fail_untyped=False, help=summary)
        _add_torch_classes(shown)
        shown.set_defaults({f"trainer.{name}": value for name, value in self.trainer_defaults.items()})
        shown.print_help()
        raise SystemExit(0)

    def instantiate_classes(self) -> None:
        """Build all but the trainer, which needs the run folder."""
        try:
            self.config_init: Namespace = self.parser.instantiate(self.config)
        except ValueError as wrapped:
            # jsonargparse buries a constructor's error under a list of the types that it tried.
            cause: BaseException | None = wrapped
            while cause is not None and exit_status(cause) is None:
                cause = cause.__cause__ or cause.__context__
            raise cause or wrapped from None
        self.model, self.datamodule = self.config_init.model, self.config_init.data
        self.checkpoint: BestCheckpoint = self.config_init.checkpoint
        self.wandb: WandbOptions = self.config_init.wandb
        given = {name: chosen.as_dict() for name in _TORCH_CLASSES if (chosen := self.config_init.get(name))}
        if given:
            makers = {name: partial(_instantiate, init) for name, init in given.items()}
            self.model.torch_optimizers = TorchOptimizers(**makers)

    @property
    def settings(self) -> Settings:
        """Every setting that outlasts this invocation. Of these, only the precision is settled after parsing."""
        if self._settings is None or self._settings.flat["trainer.precision"] != self.config.trainer.precision:
            dumped = yaml.safe_load(self.parser.dump(self.config, skip_unset=False))
            self._settings = Settings({name: value for name, value in dumped.items() if name not in _OF_ONE_INVOCATION})
        return self._settings
