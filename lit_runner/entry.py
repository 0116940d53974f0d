"""The program: picks the command, and turns what ends it into a message and an exit status."""

import gc
import importlib
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from lit_runner import console, hardware, sagemaker  # noqa: F401  hardware notes the environment before torch loads.
from lit_runner.bundled import task_names
from lit_runner.errors import UsageError, exit_status, is_out_of_memory, out_of_memory_message, unreported_full_disk
from lit_runner.hardware.host_memory import ask_for_huge_pages

_GRACE_SECONDS = 4.0
# Each command is imported only when it is run: torch alone takes seconds.
_COMMANDS = {
    "fit": ("fit", "Train, or continue a run. Ends by saving and testing the best checkpoint."),
    "validate": ("evaluate", "Score the best checkpoint on the validation data."),
    "test": ("evaluate", "Score the best checkpoint on the test data."),
    "predict": ("evaluate", "Write a prediction for each row of --data.predict."),
    "inspect": ("inspect", "Show how the data is understood. Loads no weights."),
    "export": ("export", "Turn a checkpoint into a model folder, also for a faster engine, or a SageMaker archive."),
    "serve": ("serve", "Answer HTTP requests with a model folder."),
    "report": ("report", "Write a page about a run, or one that compares several."),
    "dashboard": ("dashboard", "Build a W&B workspace for a task."),
    "tokenizer": ("tokenizer", "Train a vocabulary for T5, mBART or BERT on your own text."),
    "specialization": ("specialization", "Measure how specialised a T5's attention heads are."),
}
_USAGE = """usage: lit-text COMMAND [options]

{commands}

Tasks:       {tasks}
Start with:  lit-text fit --config TASK --data.train my.csv
All options: lit-text fit --config TASK --help"""


def _exit_now(signal_number: int, frame: Any) -> NoReturn:
    raise SystemExit(128 + signal_number)


@contextmanager
def _sigterm_unwinds() -> Iterator[None]:
    """Before and after training, SIGTERM still releases the run folder and closes the logs."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, _exit_now)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _follow(launcher: int) -> None:
    """End with rank 0. Left behind, a rank would wait in a collective and hold its device."""
    while os.getppid() == launcher:
        time.sleep(0.2)
    os._exit(1)


def _imported(name: str) -> Any:
    """The libraries make millions of objects that live for ever. The collector would walk them again and again."""
    if name not in sys.modules and gc.isenabled():
        gc.disable()
        try:
            importlib.import_module(name)
        finally:
            gc.freeze()
            gc.enable()
    return importlib.import_module(name)


def _dispatch(args: list[str]) -> None:
    if args[:1] in (["-h"], ["--help"]):
        commands = "\n".join(f"  {name:<16}{summary}" for name, (_, summary) in _COMMANDS.items())
        print(_USAGE.format(commands=commands, tasks=", ".join(task_names())))
    elif sagemaker.is_job(args):
        sagemaker.run_job(lambda options: _dispatch(["fit", *options]))
    elif not args or args[0] not in _COMMANDS:
        problem = f"There is no command {args[0]!r}" if args else "Name a command"
        raise UsageError(f"{problem}. Choose from {', '.join(_COMMANDS)}, or see --help.")
    else:
        module = _imported(f"lit_runner.commands.{_COMMANDS[args[0]][0]}")
        if args[0] != "serve":
            console.quieten_libraries()
        module.run(args[0], args[1:])


def main(args: Sequence[str] | None = None) -> None:
    """Run a command: `args`, or else the process's own. Raises `SystemExit` unless it succeeds."""
    ask_for_huge_pages()
    # Lightning SIGKILLs rank 0 when a process that it launched exits non-zero, so those leave the status to it.
    launched = os.environ.get(console.LAUNCHER_VARIABLE) == str(os.getppid())
    launcher = os.getppid()
    if launched:
        threading.Thread(target=_follow, args=(launcher,), daemon=True).start()
    with console.attached(), _sigterm_unwinds():
        given = list(map(str, sys.argv[1:] if args is None else args))
        try:
            _dispatch(given)
        except KeyboardInterrupt:
            raise SystemExit(0 if launched else 128 + signal.SIGINT) from None
        except BrokenPipeError:  # The reader, such as head, has seen enough.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except SystemExit as stop:
            if not launched or not hasattr(stop, "saved_step"):
                raise
        except Exception as error:
            if message := unreported_full_disk(error):
                print(f"error: {message}", file=sys.stderr, flush=True)
                raise SystemExit(1) from None
            status = exit_status(error)
            if status is None:
                if launched:
                    time.sleep(_GRACE_SECONDS)  # If rank 0 is leaving, this is only its echo, and is not shown.
                trains = given[:1] == ["fit"] or sagemaker.is_job(given)
                if not is_out_of_memory(error) or not (trains or _COMMANDS[given[0]][0] == "evaluate"):
                    raise
                # The other ranks do not know of it, so this one speaks whichever it is.
                print(f"error: {out_of_memory_message(error, trains)}", file=sys.stderr, flush=True)
                raise SystemExit(1) from None
            if not launched:
                console.fail(str(error))
                raise SystemExit(status) from None
