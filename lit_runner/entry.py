"""The program: picks the command, and turns what ends it into a message and an exit status."""

import atexit
import gc
import importlib
import os
import signal
import sys
import threading
import time
from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple, NoReturn

from lit_runner import console, hardware, sagemaker, stopping  # noqa: F401  hardware must load before torch.
from lit_runner.bundled import task_names
from lit_runner.errors import UsageError, exit_status, is_out_of_memory, out_of_memory_message, unreported_full_disk
from lit_runner.hardware.host_memory import ask_for_huge_pages

_GRACE_SECONDS = 4.0


class _Command(NamedTuple):
    module: str
    summary: str


# Each command is imported only when it is run: torch alone takes seconds.
_COMMANDS = {
    "fit": _Command("fit", "Train, or continue a run. Ends by saving and testing the best checkpoint."),
    "tune": _Command("tune", "Search for better settings than the defaults, and train with the best."),
    "validate": _Command("evaluate", "Score the best checkpoint on the validation data."),
    "test": _Command("evaluate", "Score the best checkpoint on the test data."),
    "predict": _Command("evaluate", "Write a prediction for each row of --data.predict."),
    "inspect": _Command("inspect", "Show how the data is understood. Loads no weights."),
    "export": _Command(
        "export", "Turn a checkpoint into a model folder, also for a faster engine, or a SageMaker archive."
    ),
    "serve": _Command("serve", "Answer HTTP requests with a model folder."),
    "report": _Command("report", "Write a page about a run, or one that compares several."),
    "dashboard": _Command("dashboard", "Build a W&B workspace for a task."),
    "tokenizer": _Command("tokenizer", "Train a vocabulary for T5, mBART or BERT on your own text."),
    "specialization": _Command("specialization.command", "Measure how specialised a T5's attention heads are."),
}
_USAGE = """usage: lit-text COMMAND [options]

{commands}

Tasks:       {tasks}
Start with:  lit-text fit --config TASK --data.train my.csv
All options: lit-text fit --config TASK --help"""


def _exit_with_launcher(launcher_pid: int) -> None:
    """End this process when rank 0 has ended. Left behind, it would wait in a collective and hold its device."""
    while os.getppid() == launcher_pid:
        time.sleep(0.2)
    os._exit(1)


def _import_without_gc(name: str) -> ModuleType:
    """Import a module, and hide what the import creates from the garbage collector.

    The libraries make millions of objects that live for ever. The collector would walk them again and again.
    """
    if name in sys.modules or not gc.isenabled():
        return importlib.import_module(name)
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        gc.freeze()
        gc.enable()


def _print_usage() -> None:
    lines = [f"  {name:<16}{command.summary}" for name, command in _COMMANDS.items()]
    print(_USAGE.format(commands="\n".join(lines), tasks=", ".join(task_names())))


def _run_command(name: str, args: list[str]) -> None:
    module = _import_without_gc(f"lit_runner.commands.{_COMMANDS[name].module}")
    if name != "serve":  # It may run without those libraries, and quietens them itself if it needs them.
        console.quieten_libraries()
    module.run(name, args)


def _dispatch(args: list[str]) -> None:
    if args and args[0] in ("-h", "--help"):
        _print_usage()
    elif sagemaker.is_job(args):
        sagemaker.run_job(lambda fit_args: _run_command("fit", fit_args))
    elif args and args[0] in _COMMANDS:
        _run_command(args[0], args[1:])
    else:
        problem = f"There is no command {args[0]!r}" if args else "Name a command"
        raise UsageError(f"{problem}. Choose from {', '.join(_COMMANDS)}, or see --help.")


def _leave_without_peers() -> None:
    """Have this process end at once, after an error that the other ranks do not know of.

    With NCCL, Lightning destroys the process group at exit. That waits for the other ranks, which wait for this one in
    a collective, for up to 30 minutes.
    """
    distributed = sys.modules.get("lightning.fabric.utilities.distributed")
    if distributed is not None:
        atexit.unregister(distributed._destroy_dist_connection)  # noqa: SLF001


def _fail_on_any_rank(message: str) -> NoReturn:
    """Print an error that the other ranks do not know of, whichever rank this is, and exit."""
    print(f"error: {message}", file=sys.stderr, flush=True)
    raise SystemExit(1) from None


def _handle_error(error: Exception, args: list[str], is_child_rank: bool) -> None:
    """Turn a known error into a message and an exit status. Any other error is a bug, and is raised again."""
    full_disk_message = unreported_full_disk(error)
    if full_disk_message:
        _leave_without_peers()
        _fail_on_any_rank(full_disk_message)
    status = exit_status(error)
    if status is not None:
        if is_child_rank:
            return
        console.fail(str(error))
        raise SystemExit(status) from None
    if is_child_rank:
        # If rank 0 is failing, this error only follows from that. This process then ends before it can show it.
        time.sleep(_GRACE_SECONDS)
    _leave_without_peers()
    if is_out_of_memory(error):
        if sagemaker.is_job(args) or args[0] in ("fit", "tune"):
            _fail_on_any_rank(out_of_memory_message(error, training=True))
        if _COMMANDS[args[0]].module == "evaluate":
            _fail_on_any_rank(out_of_memory_message(error, training=False))
    raise error


def main(args: Sequence[str] | None = None) -> None:
    """Run the command in `args`, or else the process's own command line. Raises `SystemExit` unless it succeeds."""
    ask_for_huge_pages()
    # A child rank is a process that rank 0 has launched. Lightning kills rank 0 when one of those exits with an error,
    # so they exit with 0 wherever rank 0 knows of the problem, and leave the status to it.
    parent_pid = os.getppid()
    is_child_rank = os.environ.get(console.LAUNCHER_VARIABLE) == str(parent_pid)
    if is_child_rank:
        threading.Thread(target=_exit_with_launcher, args=(parent_pid,), daemon=True).start()
    if args is None:
        args = sys.argv[1:]
    args = [str(arg) for arg in args]
    with console.attached(), stopping.for_program():
        try:
            _dispatch(args)
        except KeyboardInterrupt:
            raise SystemExit(0 if is_child_rank else 128 + signal.SIGINT) from None
        except BrokenPipeError:  # The reader, such as head, has seen enough.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except SystemExit as stop:
            # This recognises `callbacks.Stopped` without importing it, which would load torch.
            was_stopped_by_signal = hasattr(stop, "saved_step")
            if not (is_child_rank and was_stopped_by_signal):
                raise
        except Exception as error:
            _handle_error(error, args, is_child_rank)
