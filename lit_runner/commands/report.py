"""`report`: one page about a run, finished or not, or about several."""

import posixpath
from pathlib import Path

import fsspec

from callbacks import SaveError, atomic
from callbacks.record_files import names_a_format
from datamodules.sources.remote import is_url, without_secrets
from datamodules.tokens.cache import default_cache_dir
from lit_models.panels import Table
from lit_models.panels.base import printable
from lit_runner import console
from lit_runner.commands.parser import CommandParser
from lit_runner.errors import UsageError
from lit_runner.report.comparison import Comparison
from lit_runner.report.page import render, shorten_names
from lit_runner.report.reported_run import Run
from lit_runner.report.runs import read_run
from lit_runner.report.seeds import describe_group, seed_groups
from lit_runner.report.update import compare_runs
from lit_runner.runs import outputs
from lit_runner.runs.folder import RECORD, REPORT, RunFolder, is_run_folder
from lit_runner.runs.remote_folder import RemoteRunFolder

_COMPARISON = "comparison.html"
_MAX_PRINTED_ROWS = 20


def _has_html_suffix(name: str) -> bool:
    without_query = name.partition("?")[0]
    return without_query.lower().endswith((".html", ".htm"))


def _not_html_error(output: str) -> UsageError:
    return UsageError(
        f"{without_secrets(output)} is no HTML file, and would be replaced. Write elsewhere with --output."
    )


def _checked_path(output: str, runs: list[Run]) -> Path:
    """Return the local path to write to. Raise if writing there would do harm."""
    path = outputs.path_of(output, "--output")
    inputs = []
    for reported_run in runs:
        inputs += outputs.inputs_of(reported_run.settings)
    outputs.check_file(path, "--output", inputs, allowed=[REPORT])
    replaces_content = not atomic.is_stream(path) and path.exists() and path.stat().st_size > 0
    if replaces_content and not _has_html_suffix(path.name):
        raise _not_html_error(output)
    if names_a_format(path) and not _has_html_suffix(path.name):
        raise UsageError(f"The report is a web page, and cannot be written as {path}. End its name in .html.")
    return path


def _write(path: Path, page: str) -> None:
    """Write the page. In a run folder it goes on the list of files, and an edited one is moved aside."""
    if is_run_folder(path.parent):
        with RunFolder(path.parent).listing():
            atomic.write_text(path, page)
    else:
        atomic.write_text(path, page)


def _upload(url: str, page: str) -> None:
    """Write the page to a URL, with the same care for a run's list of files as `_write`."""
    try:
        file_system, path = fsspec.url_to_fs(url)
        if not _has_html_suffix(url) and file_system.exists(path):
            raise _not_html_error(url)
        parent, name = posixpath.split(path)
        if name == REPORT and file_system.exists(f"{parent}/{RECORD}"):
            run_url, _, query = url.rpartition(f"/{REPORT}")
            folder = RemoteRunFolder(run_url + query, default_cache_dir(), keep=0, trains=False)
            folder.replace_report(page)
        else:
            file_system.pipe_file(path, page.encode())
    except UsageError:
        raise
    except SaveError as error:
        raise SaveError(f"{error} To write the report elsewhere, use --output.") from None
    except Exception as error:  # Each file system raises its own client's errors.
        raise SaveError(f"Cannot write {without_secrets(url)} ({type(error).__name__}). Use --output.") from None


def _table_lines(table: Table) -> list[str]:
    """Lay a table out in columns. Of a long one, only the first and the last rows are shown."""
    half = _MAX_PRINTED_ROWS // 2
    hidden_count = len(table.rows) - _MAX_PRINTED_ROWS
    rows = table.rows[:half] + table.rows[-half:] if hidden_count > 0 else table.rows
    cells = [[printable(str(cell)) for cell in row] for row in ([table.title, *table.columns[1:]], *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    if hidden_count > 0:
        lines.insert(1 + half, f"... and {hidden_count:,} more, which are on the page")
    return lines


def _say(comparison: Comparison) -> None:
    verdict = f"{comparison.title}: {comparison.finding}"
    if not comparison.notes:
        console.say(f"{verdict} {comparison.evidence}")
        return
    console.say(verdict)
    table_lines = _table_lines(comparison.by_label) if comparison.by_label else []
    for line in (comparison.evidence, *comparison.notes, *table_lines):
        console.say(f"  {line}")


def run(command: str, args: list[str]) -> None:
    parser = CommandParser(command, "Write a page that opens without a network or an account.")
    parser.add_argument(
        "dir",
        nargs="+",
        help="One or more run folders, local or behind a URL. Each further run is compared with the first.",
    )
    parser.add_argument(
        "--output",
        default=None,
        help=f"The HTML file to write, or `-` for standard output. By default it is `{REPORT}` in the run "
        f"folder, or `{_COMPARISON}` in the working directory for several runs.",
    )
    parser.add_argument(
        "--earlier_data",
        default=None,
        help="The file that the earlier of two runs was trained on. It is needed only if that run has kept no "
        "hashes of its rows, and its file has since moved or changed.",
    )
    options = parser.parse_args(args)
    folders = [folder.rstrip("/") or "/" for folder in options.dir]
    runs = [read_run(folder) for folder in folders]
    default_output = f"{folders[0]}/{REPORT}" if len(folders) == 1 else _COMPARISON
    output = (options.output or default_output).removeprefix("file://")
    path = None if is_url(output) else _checked_path(output, runs)

    shorten_names(runs)
    groups = seed_groups(runs)
    comparisons = []
    for other in groups[1:]:
        comparisons += compare_runs(groups[0], other, options.earlier_data)
    page = render(runs, comparisons)
    if path is None:
        _upload(output, page)
    else:
        _write(path, page)
    with outputs.messages_aside_for(path):
        for group in groups:
            if len(group) > 1:
                console.say(describe_group(group))
        for comparison in comparisons:
            _say(comparison)
        console.say(f"Report: {without_secrets(output)}")
    console.show_page(page)
