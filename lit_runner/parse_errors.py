"""The errors of the parser, in a line."""

import difflib
import re
from collections.abc import Collection, Iterable

from lit_runner.bundled import task_names
from lit_runner.errors import UsageError


def short_error(message: str, options: Iterable[str], positionals: Collection[str] = ()) -> UsageError:
    """Boil one of jsonargparse's messages, which can list every type that it tried, down to a line."""
    known = sorted(options)
    if unknown := re.search(
        r"(?:[Uu]nrecognized arguments: |Option '|option '|[Kk]ey '|Unrecognized option: )(?:--)?([\w.+-]+)", message
    ):
        section = re.search(r'(?:key "|argument --)(model|data)\b', message)
        name = unknown[1].replace("init_args.", "")
        name = f"{section[1]}.{name}" if section and "." not in name else name
        if name not in known and "required" not in message:
            close = difflib.get_close_matches(name, known, n=1, cutoff=0.75)
            return UsageError(
                f"There is no option --{name}. " + (f"Did you mean --{close[0]}?" if close else "See --help.")
            )
    if "required" in message and not positionals and re.search(r"\b(model|data)\b(?!\.)", message):
        return UsageError(f"Name a task with --config: {', '.join(task_names())}, or a file of your own.")
    if missing := re.search(r"arguments are required: (.*)", message):
        names = [name.upper() if name in positionals else f"--{name}" for name in missing[1].split(", ")]
        return UsageError(f"Give {' and '.join(names)}. See --help.")
    # The innermost key comes last, with the first value and the types that follow it.
    keys = re.findall(r'Parser key "([\w.]+)"', message)
    if (
        len(keys) == 1
        and (base := re.search(r"class '(lit_models|datamodules)\.", message))
        and keys[0] not in ("model", "data")
    ):
        keys.insert(0, "model" if base[1] == "lit_models" else "data")
    innermost = message.rpartition("Parser key")[2]
    value = re.search(r"(?:Given value|Got value): (.*)", innermost)
    expected = re.search(r"Subtypes: \[(.*)\]|Expected an? (.*?)(?:\. Got value|$)", innermost, re.MULTILINE)
    if cause := re.search(r"(Expected a dot import path|Problem with given class_path|Import path).*\n?.*", innermost):
        return UsageError(f"--{keys[-1] if keys else 'config'}: {' '.join(cause[0].split())[:300]}")
    if keys and value and expected:
        types = re.sub(r"<class '(\w+)'>|typing\.(?:Literal)?", r"\1", expected[1] or expected[2])
        name = ".".join(keys).replace("init_args.", "")
        return UsageError(f"--{name} cannot be {value[1].strip()[:80]}. It takes: {types.replace('NoneType', 'null')}.")
    return UsageError(" ".join(message.split())[:400])
