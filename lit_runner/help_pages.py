"""The short pages that `--help` prints. They load no library, so they come at once."""

import textwrap
from collections.abc import Mapping

from lit_runner.bundled import task_names
from lit_runner.command_list import COMMANDS, examples_of
from lit_runner.next_command import program

HELP_FLAGS = ("-h", "--help")
_ALL = "all"
_WIDTH = 100


def wants_help(args: list[str]) -> bool:
    """Return whether a command's arguments ask for its help."""
    return any(arg in HELP_FLAGS for arg in args)


def args_for_full_list(args: list[str]) -> list[str] | None:
    """Return the arguments with which a command's parser lists all its options, or None if they are not asked for.

    `--help all` asks for them, and so does `--help` beside a config, whose task has options of its own.
    """
    for index, arg in enumerate(args):
        if arg in HELP_FLAGS and args[index + 1 : index + 2] == [_ALL]:
            return args[: index + 1] + args[index + 2 :]
    has_config = any(arg.partition("=")[0] in ("--config", "-c") for arg in args)
    return args if has_config else None


def _table(title: str, rows: Mapping[str, str]) -> str:
    width = max(map(len, rows)) + 2
    lines = [f"  {name:<{width}}{text}" for name, text in rows.items()]
    return "\n".join([title, *lines])


def _tasks() -> str:
    return textwrap.fill(
        f"Tasks: {', '.join(task_names())}", width=_WIDTH, subsequent_indent="  ", break_on_hyphens=False
    )


def _example(name: str, purpose: str) -> str:
    return f"{purpose}:\n  {program()} {name} {examples_of(name)[purpose]}"


def program_page() -> str:
    """Return the help of the whole program. It begins with the first examples of `fit` and `predict`."""
    examples = [_example(name, next(iter(examples_of(name)))) for name in ("fit", "predict")]
    paragraphs = [
        "Train a text model on your own file, and use it.",
        "\n".join(examples),
        _table("Commands:", {name: command.summary for name, command in COMMANDS.items()}),
        _tasks(),
        f"A command's options: {program()} COMMAND --help",
    ]
    return "\n\n".join(paragraphs)


def command_page(name: str, has_full_list_below: bool) -> str:
    """Return a command's examples and main options, and the way to all the others."""
    command = COMMANDS[name]
    paragraphs = [
        command.summary,
        "\n".join(_example(name, purpose) for purpose in examples_of(name)),
        _table("Main options:", command.options),
    ]
    if "--config TASK" in command.options:
        paragraphs.append(_tasks())
    if has_full_list_below:
        paragraphs.append("All options:")
    elif command.takes_config:
        paragraphs.append(f"All options, with those of a task: {program()} {name} --config TASK --help")
    else:
        paragraphs.append(f"All options: {program()} {name} --help {_ALL}")
    return "\n\n".join(paragraphs)
