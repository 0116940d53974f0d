"""Reads the options from the parsers that print `--help`, so that the reference and the help say the same."""

import argparse
import io
import json
from collections import defaultdict
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import Any
from unittest import mock

import jsonargparse

import lit_runner
from datamodules.sources.locate import bundled_configs
from docs.generate.docstrings import one_line
from lit_runner import console
from lit_runner.bundled import task_names
from lit_runner.cli import TextCLI
from lit_runner.command_list import COMMANDS

_NOT_LISTED = ("help", "print_config", "print_shtab")


@dataclass(frozen=True)
class Option:
    """One option of a command.

    Attributes:
        name: Its flag, or for a positional argument its name in capitals.
        default: Its default as it is typed, or None if it has none.
    """

    name: str
    default: str | None
    help: str


@dataclass(frozen=True)
class Meaning:
    """What an option means for some of the tasks. `chosen_for` names those for which `fit` chooses its value."""

    option: Option
    tasks: list[str]
    chosen_for: list[str]


def _help_parser(*args: str) -> jsonargparse.ArgumentParser:
    """Return the parser that a command would print its full help from."""
    with (
        mock.patch.object(jsonargparse.ArgumentParser, "print_help", autospec=True) as print_help,
        redirect_stdout(io.StringIO()),
        suppress(SystemExit),
    ):
        lit_runner.main([*args, "--help", "all"])
    return print_help.call_args.args[0]


def _as_typed(default: Any) -> str | None:
    if default is None or default == argparse.SUPPRESS:
        return None
    if isinstance(default, str) and default:
        return default
    return json.dumps(default)


def _options(*args: str) -> list[Option]:
    options = []
    for action in _help_parser(*args)._actions:  # noqa: SLF001  argparse has no public list.
        is_section = type(action).__name__ == "_ActionConfigLoad"
        if is_section or action.dest.rpartition(".")[2] in _NOT_LISTED or action.help == argparse.SUPPRESS:
            continue
        flags = [flag for flag in action.option_strings if flag.startswith("--")]
        name = flags[0] if flags else action.dest.upper()
        help_text = one_line(action.help).replace("%%", "%")
        is_of_lightning = name.startswith("--trainer.")
        if not help_text and not is_of_lightning:
            raise ValueError(f"{name} of '{' '.join(args)}' has no help text.")
        if flags and getattr(action, "required", False):
            help_text += " It is required."
        options.append(Option(name, None if is_of_lightning else _as_typed(action.default), help_text))
    return options


class Listing:
    """The options of all commands and all tasks.

    Attributes:
        tasks: The module and the data module of each task's config, as its `model` and its `datamodule`.
    """

    def __init__(self) -> None:
        console.quieten_libraries()
        self.tasks = {name: TextCLI("inspect", ["--config", name]) for name in task_names()}
        self._of_task = {name: _options("fit", "--config", name) for name in self.tasks}
        self._of_command = {name: _options(name) for name in COMMANDS}
        config_commands = [name for name, command in COMMANDS.items() if command.takes_config]
        self._shared = set.intersection(*(set(self._of_command[name]) for name in config_commands))

    def own_options(self, command: str) -> list[Option]:
        """Return a command's options, without those that describe a run. Its arguments come first."""
        shared = self._shared if COMMANDS[command].takes_config else set()
        own = [option for option in self._of_command[command] if option not in shared]
        return sorted(own, key=lambda option: (option.name.startswith("--"), option.name.startswith("--data.")))

    def run_options(self) -> list[Option]:
        """Return the options that describe a run, and belong to no section such as `--model`."""
        return [option for option in self._of_command["fit"] if option in self._shared and "." not in option.name]

    def section(self, section: str) -> dict[str, list[Meaning]]:
        """Return each option of a section such as "model", in alphabetical order, with its meanings."""
        tasks_of_option = defaultdict(list)
        for task, options in self._of_task.items():
            for option in options:
                if option.name.startswith(f"--{section}."):
                    tasks_of_option[option].append(task)
        meanings = defaultdict(list)
        for option, tasks in tasks_of_option.items():
            chosen_for = [task for task in tasks if self._is_chosen(option, task)]
            meanings[option.name].append(Meaning(option, tasks, chosen_for))
        return dict(sorted(meanings.items()))

    def samples(self) -> list[str]:
        """Return the names of the bundled samples."""
        return sorted(path.stem for path in bundled_configs().glob("samples/*") if path.suffix != ".md")

    def recipes(self) -> dict[str, str]:
        """Return the comment that each recipe's file begins with, by the recipe's name."""
        described = {}
        for path in sorted(bundled_configs().glob("recipes/*.yaml")):
            comments = takewhile(lambda line: line.startswith("#"), path.read_text(encoding="utf-8").splitlines())
            described[f"recipes/{path.stem}"] = " ".join(line.lstrip("# ") for line in comments)
        return described

    def _is_chosen(self, option: Option, task: str) -> bool:
        name = option.name.removeprefix("--")
        parts = self.tasks[task]
        defaults = parts.model.spec.defaults
        return defaults is not None and name in defaults.options and name not in parts.run_config.given
