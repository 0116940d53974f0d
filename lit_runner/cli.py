"""The command line of fit, tune, validate, test, predict and inspect, on LightningCLI."""

import inspect
import json
from typing import Any, NoReturn

import yaml
from jsonargparse import Namespace
from lightning import Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from callbacks import BestCheckpoint
from datamodules import TextDataModule
from lit_models import TextModule
from lit_runner import arguments, options
from lit_runner.help_pages import HELP_FLAGS, wants_help
from lit_runner.loggers.wandb import WandbOptions
from lit_runner.next_command import program
from lit_runner.run_config import RunConfig, RunParts, given_names
from lit_runner.runs.absolute_paths import with_absolute_paths
from lit_runner.runs.folder import PREDICTIONS, TEST_PREDICTIONS
from lit_runner.runs.parts import parts_with
from lit_runner.runs.settings import CHOSEN, Settings

_PRINT_CONFIG = "--print_config"


def _add_command_options(parser: LightningArgumentParser, command: str) -> None:
    """Add the options that only some of the commands have."""
    if command in ("fit", "tune"):
        parser.add_argument(
            "--overwrite",
            type=bool,
            default=False,
            help="Delete what an earlier run has written in the run folder, and start anew. Without it, that run "
            "is continued.",
        )
    if command == "inspect":
        parser.add_argument(
            "--dump", type=bool, default=False, help="Print the training rows as JSON Lines, in place of the summary."
        )
    if command in ("fit", "validate", "test", "predict"):
        default_checkpoint = "last.ckpt" if command == "fit" else "best.ckpt"
        parser.add_argument(
            "--ckpt_path",
            type=str | None,
            default=None,
            help="The checkpoint to load: a file, a URL, `last` or `best`. By default it is the run folder's "
            f"`{default_checkpoint}`.",
        )
    if command in ("test", "predict"):
        default_file = PREDICTIONS if command == "predict" else TEST_PREDICTIONS
        parser.add_argument(
            "--output",
            type=str | None,
            default=None,
            help="The file for the predictions. A name in `.xlsx`, `.csv`, `.tsv` or `.parquet` gives that format, "
            "and `.jsonl` gives JSON Lines. Add `.gz` to compress a text format, or give `-` for standard "
            f"output. By default it is `{default_file}` in the run folder.",
        )
    if command == "predict":
        parser.add_argument(
            "--explain",
            type=bool,
            default=False,
            help="Add the words that decided each predicted class, label or number, as `evidence`. Predicting then "
            "takes many times as long.",
        )
    if command == "tune":
        parser.add_argument(
            "--trials",
            type=int | None,
            default=None,
            help="End the search after this many trials. By default there are 12, or as many as `--minutes` allows "
            "if that is given.",
        )
        parser.add_argument(
            "--minutes",
            type=float | None,
            default=None,
            help="Begin no new trial after this many minutes. The final run follows, and takes further time. By "
            "default there is no time limit.",
        )
        parser.add_argument(
            "--space",
            type=str | None,
            default=None,
            help="A YAML file with the options to search and the values to try. By default the task's own options "
            "and values are searched.",
        )
    if command in ("validate", "test"):
        parser.add_argument(
            "--wrong_labels",
            type=str | None,
            default=None,
            help="Write the rows whose label is likely wrong to this file, the most doubtful first. An `.xlsx` "
            "file has all the rows instead, with a mark on those. By default no such file is written.",
        )


class CommandLine(LightningCLI):
    """Parses one command's options, and builds nothing.

    Attributes:
        config: The value of every option, including the command's own, such as `ckpt_path`.
        arguments: What the command line named, before it was parsed.
        run_config: The run that the command is about.
        run_dir: The folder that `--run_dir` names, or else the one that holds a `--config`.
    """

    def __init__(self, command: str, args: list[str]) -> None:
        self.command = command
        self._wants_help = wants_help(args)
        args_without_help = [arg for arg in args if arg not in HELP_FLAGS]
        with arguments.resolved(args_without_help) as self.arguments:
            super().__init__(
                save_config_callback=None,
                parser_class=options.OptionParser,
                parser_kwargs={
                    "prog": f"{program()} {command}",
                    "usage": "%(prog)s --config CONFIG [options]",
                    "description": None,
                    "allow_abbrev": False,
                    "dump_header": None,
                },
                args=self.arguments.args,
                run=False,
                auto_configure_optimizers=False,
                # It would let a checkpoint's hyperparameters silently override the user's flags.
                load_from_checkpoint_support=False,
            )
        self.run_dir: str | None = self.config.run_dir or self.arguments.run_dir

    def add_default_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        options.add_run_options(parser)
        _add_command_options(parser, self.command)

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        options.add_class_options(parser)

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        """Parse the command line, or print the help and exit."""
        if self._wants_help:
            self._print_help(parser, args)
        prints_config = _PRINT_CONFIG in args
        args = [arg for arg in args if arg != _PRINT_CONFIG]
        if self.arguments.part_options:
            parts = parts_with(parser.parse_args(args).get("data.init_args.parts"), self.arguments.part_options)
            args.append(f"--data={json.dumps({'init_args': {'parts': parts}}, ensure_ascii=False, default=str)}")
        self.config = with_absolute_paths(parser.parse_args(args))
        self.run_config = RunConfig(
            parser=parser,
            values=self.config,
            given=given_names(parser.parse_args(args, defaults=False)),
            plain=Settings(self.arguments.plain).flat,
            name=self.arguments.name,
            options_for_new_files=frozenset(self.arguments.for_new_files),
        )
        if prints_config:
            self._print_config()

    def _print_config(self) -> NoReturn:
        """Print a config that means the same as this command line. It leaves out the options that are open."""
        parts = RunParts(self.run_config)
        defaults = parts.model.spec.defaults
        options = defaults.options if defaults else ()
        flat = parts.settings.flat
        left_open = {name: None for name in options if name in flat and name not in self.run_config.given}
        nested = parts.settings.with_chosen(left_open).nested
        nested.pop(CHOSEN, None)
        print(yaml.safe_dump(nested, sort_keys=False, allow_unicode=True), end="")
        raise SystemExit(0)

    def instantiate_classes(self) -> None:
        """Leave the building to `RunParts`."""

    def _print_help(self, parser: LightningArgumentParser, args: list[str]) -> NoReturn:
        """Print the help from a second parser, which has the options of the task's own classes.

        The real parser takes any subclass as the model or the data, so jsonargparse lists no options for those.
        """
        classes: dict[str, type] = {
            "model": TextModule,
            "data": TextDataModule,
            "checkpoint": BestCheckpoint,
            "wandb": WandbOptions,
            "trainer": Trainer,
        }
        if "--config" in args:
            built = parser.instantiate(parser.parse_args(args))
            classes["model"] = type(built.model)
            classes["data"] = type(built.data)

        help_parser = options.OptionParser(
            prog=parser.prog,
            usage=parser.usage,
            description="Later --config files override earlier ones, and flags override them all.",
        )
        help_parser.add_argument(
            "--config",
            help="A YAML file, a run's `config.yaml`, or the name of a bundled config. It may be given several "
            "times. With `--help`, the options of its task are listed too.",
        )
        self.add_default_arguments_to_parser(help_parser)
        for section, cls in classes.items():
            docstring = inspect.getdoc(cls) or section
            help_parser.add_class_arguments(
                cls,
                section,
                skip=options.hidden_arguments(section),
                fail_untyped=False,
                help=docstring.splitlines()[0],
            )
        options.add_optimizer_options(help_parser)
        options.set_trainer_defaults(help_parser)
        help_parser.print_help()
        raise SystemExit(0)


class TextCLI(RunParts):
    """The objects that a command line describes, together with the attributes of its `CommandLine`."""

    def __init__(self, command: str, args: list[str]) -> None:
        command_line = CommandLine(command, args)
        super().__init__(command_line.run_config)
        self.command = command
        self.config: Namespace = command_line.config
        self.arguments = command_line.arguments
        self.run_dir = command_line.run_dir
