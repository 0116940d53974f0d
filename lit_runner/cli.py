"""The options of fit, validate, test, predict and inspect, on LightningCLI."""

import inspect
from typing import Any, NoReturn

import yaml
from jsonargparse import ArgumentParser, Namespace
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from callbacks import BestCheckpoint
from datamodules import TextDataModule
from lit_models import TextModule
from lit_runner import arguments
from lit_runner.errors import UsageError, exit_status
from lit_runner.loggers.wandb import WandbOptions
from lit_runner.runs.settings import Settings, option_defaults, with_absolute_paths

_SET_BY_THE_RUNNER = {"tokenizer", "seed"}
_OF_ONE_INVOCATION = ("config", "run_dir", "overwrite", "ckpt_path", "output", "dump")
_TRAINER_DEFAULTS = {
    "log_every_n_steps": 10,
    "num_sanity_val_steps": 0,
    "enable_model_summary": False,
    # FSDP2 cannot gather weights into tensors that were made in inference mode.
    "inference_mode": False,
}


def _known_options(parser: ArgumentParser) -> set[str]:
    names = {action.dest for action in parser._actions}  # noqa: SLF001  argparse has no other list.
    for section, base in (("model", TextModule), ("data", TextDataModule)):
        classes: list[Any] = [base]
        for cls in classes:
            classes += cls.__subclasses__()
            names |= {f"{section}.{name}" for name in option_defaults(cls)}
    return names


class _Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        """Raise, where argparse would print the whole usage."""
        if not self.exit_on_error:
            super().error(message, ex)
        raise arguments.short_error(message, _known_options(self))


class TextCLI(LightningCLI):
    """Parses one command's options. The modules are built, and have loaded nothing yet.

    Attributes:
        checkpoint: The run's `BestCheckpoint`.
        name: The first config's name.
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
        """The options that belong to no class."""
        parser.add_argument(
            "--seed_everything",
            type=int,
            default=0,
            help="The one seed: for the order of examples, dropout, noise and fresh weights.",
        )
        parser.add_argument(
            "--run_dir",
            type=str | None,
            default=None,
            help=(
                "A folder or an fsspec URL. "
                "By default runs/, the first config's name and a hash of the settings that define the run."
            ),
        )
        parser.add_argument(
            "--val_every_n_steps",
            type=int | None,
            default=None,
            help="Validate every so many optimiser steps. By default after each epoch.",
        )
        parser.add_argument(
            "--tensorboard",
            type=bool,
            default=False,
            help="Have fit log to TensorBoard too, in the run folder's tensorboard/.",
        )
        parser.add_argument(
            "--fit_memory",
            type=bool,
            default=False,
            help="Before step 1, have fit raise the accumulation until the plan's heaviest step fits the device.",
        )
        if self.command == "fit":
            parser.add_argument(
                "--overwrite",
                type=bool,
                default=False,
                help="Delete what an earlier run wrote in the run folder, and start anew.",
            )
        if self.command == "inspect":
            parser.add_argument(
                "--dump", type=bool, default=False, help="Print only the training examples, as JSON Lines."
            )
        else:
            default = "last.ckpt" if self.command == "fit" else "best.ckpt"
            parser.add_argument(
                "--ckpt_path",
                type=str | None,
                default=None,
                help=f"The checkpoint to use. By default the run folder's {default}.",
            )
        if self.command in ("test", "predict"):
            name = "predictions" if self.command == "predict" else "test_predictions"
            parser.add_argument(
                "--output",
                type=str | None,
                default=None,
                help=f"The file to write. By default {name}.jsonl in the run folder.",
            )

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        """The model, the data, checkpoints, W&B and Lightning's trainer."""
        parser.add_subclass_arguments(TextModule, "model", required=True)
        parser.add_subclass_arguments(TextDataModule, "data", required=True, skip=set(_SET_BY_THE_RUNNER))
        parser.add_class_arguments(BestCheckpoint, "checkpoint", skip={"dirpath"})
        parser.add_class_arguments(WandbOptions, "wandb")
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
        shown = _Parser(
            prog=parser.prog,
            usage=parser.usage,
            description="Later --config files override earlier ones, and flags override them all.",
        )
        shown.add_argument(
            "--config",
            help=(
                "A file, a run's config.yaml, or a bundled name. The task's own options are listed once it is given."
            ),
        )
        self.add_default_arguments_to_parser(shown)
        classes: dict[str, Any] = {"model": TextModule, "data": TextDataModule}
        if "--config" in args:
            built = parser.instantiate(parser.parse_args(args))
            classes = {section: type(built[section]) for section in classes}
        for section, cls in (
            classes | {"checkpoint": BestCheckpoint, "wandb": WandbOptions, "trainer": self.trainer_class}
        ).items():
            skipped = {"data": set(_SET_BY_THE_RUNNER), "checkpoint": {"dirpath"}}.get(section)
            shown.add_class_arguments(
                cls, section, skip=skipped, fail_untyped=False, help=(inspect.getdoc(cls) or section).partition("\n")[0]
            )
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

    @property
    def settings(self) -> Settings:
        """Every setting that outlasts this invocation. Of these, only the precision is settled after parsing."""
        if self._settings is None or self._settings.flat["trainer.precision"] != self.config.trainer.precision:
            dumped = yaml.safe_load(self.parser.dump(self.config, skip_unset=False))
            self._settings = Settings({name: value for name, value in dumped.items() if name not in _OF_ONE_INVOCATION})
        return self._settings
