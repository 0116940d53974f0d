"""The parser of the commands that take no config."""

from typing import NoReturn

from jsonargparse import ArgumentParser

from lit_runner.arguments import short_error


class CommandParser(ArgumentParser):
    """Reports a mistake in one line."""

    def __init__(self, command: str, description: str) -> None:
        super().__init__(prog=f"lit-text {command}", description=description, allow_abbrev=False)

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        """Raise, where argparse would print the whole usage."""
        positionals = [action.dest for action in self._actions if not action.option_strings]
        raise short_error(message, (action.dest for action in self._actions), positionals)
