"""`report`: one page about a run, finished or not, or about several."""

from pathlib import Path

import fsspec

from callbacks import SaveError, atomic
from datamodules.sources.remote import is_url, without_secrets
from lit_runner import console
from lit_runner.commands.parser import CommandParser
from lit_runner.report.comparison import compare
from lit_runner.report.page import render, shorten_names
from lit_runner.report.runs import read_run
from lit_runner.runs.folder import REPORT

_COMPARISON = "comparison.html"


def run(command: str, args: list[str]) -> None:
    parser = CommandParser(command, "Write a page that opens without a network or an account.")
    parser.add_argument("dir", nargs="+", help="Run folders, local or behind a URL. Each is compared with the first.")
    parser.add_argument(
        "--output", default=None, help=f"The file to write. By default DIR/{REPORT}, or for several {_COMPARISON}."
    )
    options = parser.parse_args(args)
    folders = [folder.rstrip("/") or "/" for folder in options.dir]
    shorten_names(runs := [read_run(folder) for folder in folders])
    page = render(runs, compared := [compare(runs[0], other) for other in runs[1:]])
    output = options.output or (f"{folders[0]}/{REPORT}" if len(folders) == 1 else _COMPARISON)
    if not is_url(output):
        atomic.write_text(Path(output).expanduser(), page)
    else:
        try:
            files, path = fsspec.url_to_fs(output)
            files.pipe_file(path, page.encode())
        except Exception as error:  # Each file system raises its own client's errors.
            raise SaveError(f"Cannot write {without_secrets(output)} ({type(error).__name__}). Use --output.") from None
    for each in compared:
        console.say(f"{each.title}: {each.finding} {each.evidence}")
    console.say(f"Report: {without_secrets(output)}")
    console.show_page(page)
