"""The program: picks the command, and turns what ends it into a message and an exit status."""

import atexit
import difflib
import gc
import importlib
import os
import signal
import sys
import threading
import time
from collections.abc import Sequence
from types import ModuleType
from typing import NoReturn

from lit_runner import (
    bar,
    console,
    hardware,  # noqa: F401  It must load before torch.
    help_pages,
    sagemaker,
    stopping,
)
from lit_runner.command_list import COMMANDS
from lit_runner.errors import UsageError, exit_status, is_out_of_memory, out_of_memory_message, unreported_full_disk
from lit_runner.hardware.host_memory import ask_for_huge_pages

_GRACE_SECONDS = 4.0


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


def _run_command(name: str, args: list[str]) -> None:
    with bar.status("Starting"):
        module = _import_without_gc(f"lit_runner.commands.{COMMANDS[name].module}")
        if name != "serve":  # It may run without those libraries, and quietens them itself if it needs them.
            console.quieten_libraries()
    module.run(name, args)


def _print_help(name: str, args: list[str]) -> NoReturn:
    """Print a command's short page. Only the full list needs the command itself, and its slow imports."""
    full_list_args = help_pages.args_for_full_list(args)
    console.say(help_pages.command_page(name, has_full_list_below=full_list_args is not None))
    if full_list_args is not None:
        _run_command(name, full_list_args)
    raise SystemExit(0)


def _unknown_command(args: list[str]) -> UsageError:
    choices = f"Choose from {', '.join(COMMANDS)}, or see --help."
    if not args or args[0].startswith("-"):
        return UsageError(f"Name a command first. {choices}")
    similar = ["fit"] if args[0] == "train" else difflib.get_close_matches(args[0], COMMANDS, n=1)
    hint = f"Did you mean {similar[0]}?" if similar else choices
    return UsageError(f"There is no command {args[0]!r}. {hint}")


def _dispatch(args: list[str]) -> None:
    if help_pages.wants_help(args[:1]):
        console.say(help_pages.program_page())
    elif sagemaker.is_job(args):
        sagemaker.run_job(lambda fit_args: _run_command("fit", fit_args))
    elif not args or args[0] not in COMMANDS:
        raise _unknown_command(args)
    elif help_pages.wants_help(args):
        _print_help(args[0], args[1:])
    else:
        _run_command(args[0], args[1:])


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
        if COMMANDS[args[0]].module == "evaluate":
            _fail_on_any_rank(out_of_memory_message(error, training=False))
    raise error


def main(args: Sequence[str] | None = None) -> None:
    """Run a command of the program, as if it had been typed in a shell.

    Args:
        args: The command and its options, such as `["report", "runs/mine"]`. By default they are the arguments of this
            process.

    Raises:
        SystemExit: The command has failed or was stopped, or it has printed its help.
    """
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
