"""Writes commands for the user to type next, in the form in which they have started the program."""

import logging
import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from itertools import count

log = logging.getLogger(__name__)

_SCRIPT = "run.py"
_INSTALLED = "lit-text"


def _as_typed(executable: str) -> str:
    """Return an executable's bare name, if the shell finds this same file by it."""
    name = os.path.basename(executable)
    found = shutil.which(name)
    return name if found and os.path.abspath(found) == os.path.abspath(executable) else executable


def program() -> str:
    """Return what starts this program in a shell, such as `python run.py`. In a user's script it is `lit-text`."""
    script = sys.argv[0]
    if os.path.basename(script) == _SCRIPT:
        return shlex.join([_as_typed(sys.orig_argv[0]), script])
    if os.path.basename(script) == _INSTALLED:
        return shlex.quote(_as_typed(script))
    return _INSTALLED


def command(args: Sequence[str]) -> str:
    """Return one of this program's commands, quoted for a shell."""
    return f"{program()} {shlex.join(args)}"


def numbered_name(stem: str, suffix: str = "") -> str:
    """Return a name with the first number from 2 that no file has. A suggested command must not replace anything."""
    names = (f"{stem}-{number}{suffix}" for number in count(2))
    return next(name for name in names if not os.path.lexists(name))


def unused_name(stem: str, suffix: str = "") -> str:
    """Return a name that no file has, with a number only if it needs one."""
    return numbered_name(stem, suffix) if os.path.lexists(stem + suffix) else stem + suffix


def suggest(purpose: str, args: Sequence[str]) -> None:
    """Print what to do next, and under it the command, on a line that can be copied whole."""
    log.info("\nNext, %s:\n  %s", purpose, command(args))
