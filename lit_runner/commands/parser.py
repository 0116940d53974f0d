"""The parser of the commands that take no config."""

import importlib
from typing import NoReturn

from jsonargparse import ArgumentParser

from lit_runner.errors import UsageError
from lit_runner.next_command import program
from lit_runner.parse_errors import short_error


class CommandParser(ArgumentParser):
    """A parser that reports a mistake in one line."""

    def __init__(self, command: str, description: str) -> None:
        super().__init__(prog=f"{program()} {command}", description=description, allow_abbrev=False)

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        """Raise a short error, where argparse would print the whole usage."""
        positionals = [action.dest for action in self._actions if not action.option_strings]
        option_names = [action.dest for action in self._actions]
        raise short_error(message, option_names, positionals)


def import_own_module(name: str | None) -> None:
    """Import what `--module` names, so that the classes in it can be found."""
    if not name:
        return
    try:
        importlib.import_module(name)
    except ImportError as error:
        raise UsageError(f"--module: {error}. Put its folder on PYTHONPATH.") from None
