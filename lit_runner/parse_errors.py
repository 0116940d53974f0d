"""Shortens jsonargparse's error messages, which can list every type that it tried, to a line."""

import difflib
import re
from collections.abc import Collection, Iterable

from lit_runner.bundled import task_names
from lit_runner.errors import UsageError

_UNKNOWN_OPTION = r"(?:[Uu]nrecognized arguments: |Option '|option '|[Kk]ey '|Unrecognized option: )(?:--)?([\w.+-]+)"
_BAD_CLASS_PATH = r"(Expected a dot import path|Problem with given class_path|Import path).*\n?.*"
_SECTION_OF_PACKAGE = {"lit_models": "model", "datamodules": "data"}


def short_error(message: str, options: Iterable[str], positionals: Collection[str] = ()) -> UsageError:
    """Return an error of one line for a message of the parser.

    Args:
        message: What jsonargparse reported.
        options: The names of the command's options, among which to look for what the user meant.
        positionals: The names of the command's positional arguments.
    """
    line = (
        _stray_value(message)
        or _unknown_option(message, sorted(options))
        or _missing_argument(message, positionals)
        or _bad_class_path(message)
        or _bad_value(message)
        or _on_one_line(message)[:400]
    )
    return UsageError(line)


def _on_one_line(text: str) -> str:
    return " ".join(text.split())


def _stray_value(message: str) -> str | None:
    """Describe an argument that belongs to no option, if that is what the message is about."""
    stray = re.search(r"[Uu]nrecognized arguments: ([^-\s]\S*)", message)
    if not stray:
        return None
    return f"{stray[1]!r} has no option before it. Put a name with spaces in quotes, or see --help for an example."


def _unknown_option(message: str, options: list[str]) -> str | None:
    """Describe an option that does not exist, if that is what the message is about."""
    unknown = re.search(_UNKNOWN_OPTION, message)
    if not unknown or "required" in message:
        return None
    name = unknown[1].replace("init_args.", "")
    section = re.search(r'(?:key "|argument --)(model|data)\b', message)
    if section and "." not in name:
        name = f"{section[1]}.{name}"
    if name in options:
        return None
    similar = difflib.get_close_matches(name, options, n=1, cutoff=0.75)
    hint = f"Did you mean --{similar[0]}?" if similar else "See --help."
    return f"There is no option --{name}. {hint}"


def _missing_argument(message: str, positionals: Collection[str]) -> str | None:
    """Describe the required arguments that are missing, if that is what the message is about."""
    names_a_whole_section = re.search(r"\b(model|data)\b(?!\.)", message)
    if "required" in message and names_a_whole_section and not positionals:
        return f"Name a task with --config, or give it a run's config.yaml. The tasks are: {', '.join(task_names())}."
    missing = re.search(r"arguments are required: (.*)", message)
    if not missing:
        return None
    names = [name.upper() if name in positionals else f"--{name}" for name in missing[1].split(", ")]
    return f"Give {' and '.join(names)}. See --help."


def _keys(message: str) -> list[str]:
    """Return the parts of the name of the option that the message is about, outermost first."""
    keys = re.findall(r'Parser key "([\w.]+)"', message)
    # For an option of a module or a data module, the message may name the class and leave out the section.
    package = re.search(r"class '(lit_models|datamodules)\.", message)
    if package and len(keys) == 1 and keys[0] not in ("model", "data"):
        keys.insert(0, _SECTION_OF_PACKAGE[package[1]])
    return keys


def _innermost_part(message: str) -> str:
    """Return the part of the message about the innermost key, which comes last."""
    return message.rpartition("Parser key")[2]


def _bad_class_path(message: str) -> str | None:
    """Describe a class that cannot be imported, if that is what the message is about."""
    cause = re.search(_BAD_CLASS_PATH, _innermost_part(message))
    if not cause:
        return None
    keys = _keys(message)
    name = keys[-1] if keys else "config"
    return f"--{name}: {_on_one_line(cause[0])[:300]}"


def _bad_value(message: str) -> str | None:
    """Describe a value of the wrong type, if that is what the message is about."""
    keys = _keys(message)
    innermost = _innermost_part(message)
    value = re.search(r"(?:Given value|Got value): (.*)", innermost)
    expected = re.search(r"Subtypes: \[(.*)\]|Expected an? (.*?)(?:\. Got value|$)", innermost, re.MULTILINE)
    if not (keys and value and expected):
        return None
    name = ".".join(keys).replace("init_args.", "")
    python_types = expected[1] or expected[2]
    types = re.sub(r"<class '(\w+)'>|typing\.(?:Literal)?", r"\1", python_types).replace("NoneType", "null")
    return f"--{name} cannot be {value[1].strip()[:80]}. It takes: {types}."
