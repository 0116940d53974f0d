"""`report`: one page about a run, finished or not, or about several."""

import posixpath
from pathlib import Path

import fsspec

from callbacks import SaveError, atomic
from datamodules.sources.remote import is_url, without_secrets
from datamodules.tokens.cache import default_cache_dir
from lit_runner import console
from lit_runner.commands.parser import CommandParser
from lit_runner.errors import UsageError
from lit_runner.report.comparison import compare
from lit_runner.report.page import render, shorten_names
from lit_runner.report.runs import Run, read_run
from lit_runner.runs import outputs
from lit_runner.runs.folder import RECORD, REPORT, RunFolder, is_run_folder
from lit_runner.runs.remote_folder import RemoteRunFolder

_COMPARISON = "comparison.html"


def _is_page(name: str) -> bool:
    return name.partition("?")[0].lower().endswith((".html", ".htm"))


def _no_page(output: str) -> UsageError:
    return UsageError(
        f"{without_secrets(output)} is no HTML file, and would be replaced. Write elsewhere with --output."
    )


def _checked_path(output: str, runs: list[Run]) -> Path:
    path = outputs.path_of(output, "--output")
    inputs = [given for run in runs for given in outputs.inputs_of(run.settings)]
    outputs.check_file(path, "--output", inputs, allowed=[REPORT])
    if not atomic.is_stream(path) and path.exists() and path.stat().st_size and not _is_page(path.name):
        raise _no_page(output)
    return path


def _write(path: Path, page: str) -> None:
    if not is_run_folder(path.parent):
        atomic.write_text(path, page)
        return
    with RunFolder(path.parent).listing():
        atomic.write_text(path, page)


def _upload(url: str, page: str) -> None:
    try:
        files, path = fsspec.url_to_fs(url)
        is_harmless = _is_page(url) or not files.exists(path)
        folder, name = posixpath.split(path)
        if name == REPORT and files.exists(f"{folder}/{RECORD}"):
            run_url = "".join(url.rsplit(f"/{REPORT}", maxsplit=1))
            RemoteRunFolder(run_url, default_cache_dir(), keep=0, trains=False).replace_report(page)
        elif is_harmless:
            files.pipe_file(path, page.encode())
    except SaveError as error:
        raise SaveError(f"{error} To write the report elsewhere, use --output.") from None
    except Exception as error:  # Each file system raises its own client's errors.
        raise SaveError(f"Cannot write {without_secrets(url)} ({type(error).__name__}). Use --output.") from None
    if not is_harmless:
        raise _no_page(url)


def run(command: str, args: list[str]) -> None:
    parser = CommandParser(command, "Write a page that opens without a network or an account.")
    parser.add_argument("dir", nargs="+", help="Run folders, local or behind a URL. Each is compared with the first.")
    parser.add_argument(
        "--output",
        default=None,
        help=f"The file to write, or - for standard output. By default DIR/{REPORT}, or for several {_COMPARISON}.",
    )
    options = parser.parse_args(args)
    folders = [folder.rstrip("/") or "/" for folder in options.dir]
    runs = [read_run(folder) for folder in folders]
    output = options.output or (f"{folders[0]}/{REPORT}" if len(folders) == 1 else _COMPARISON)
    output = output.removeprefix("file://")
    path = None if is_url(output) else _checked_path(output, runs)
    shorten_names(runs)
    comparisons = [compare(runs[0], other) for other in runs[1:]]
    page = render(runs, comparisons)
    if path is None:
        _upload(output, page)
    else:
        _write(path, page)
    with outputs.messages_aside_for(path):
        for comparison in comparisons:
            console.say(f"{comparison.title}: {comparison.finding} {comparison.evidence}")
        console.say(f"Report: {without_secrets(output)}")
    console.show_page(page)
