"""What the terminal shows: results on standard output, notes and warnings on standard error."""

import html
import logging
import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

from tqdm import tqdm

from lit_models.score_text import score_text

LAUNCHER_VARIABLE = "LIT_TEXT_LAUNCHER"
"""Holds the id of the process that started the other ranks."""

_OUR_PACKAGES = ("lit_runner", "callbacks", "lit_models", "datamodules")
# These give advice that does not apply here, or are about deprecations inside the libraries themselves.
_IGNORED_WARNINGS = (
    "LightningCLI's args parameter is intended",
    "The number of training batches .* is smaller than the logging interval",
    "Total length of .* across ranks is zero",
    "The ``compute`` method of metric .* was called before",
    ".*isinstance.treespec, LeafSpec.. is deprecated",
    "Precision .* is not supported by the model summary",
    "Be aware that when using `ckpt_path`, callbacks used to create the checkpoint",
    "The `srun` command is available on your system but is not used",
    "Detected call of `lr_scheduler.step..` before `optimizer.step..`",
    "You're using the WeightAveraging callback",
)


def speaks() -> bool:
    """Return whether this process prints. Only the first process on a node does."""
    return os.environ.get("LOCAL_RANK", os.environ.get("SLURM_LOCALID", "0")) == "0"


def notebook() -> Any:
    """Return IPython's shell if this runs in a notebook, and else None."""
    if "IPython" not in sys.modules:
        return None
    shell = sys.modules["IPython"].get_ipython()
    return shell if hasattr(shell, "kernel") else None


def show_page(page: str) -> None:
    """In a notebook, show an HTML page under the cell. A frame keeps its styles apart from the notebook's."""
    shell = notebook()
    if shell is not None and speaks():
        frame = f'<iframe sandbox srcdoc="{html.escape(page)}" style="width: 100%; height: 900px; border: 0"></iframe>'
        shell.display_pub.publish({"text/html": frame, "text/plain": "The report."})


def _escaped(character: str) -> str:
    if character.isprintable() or character == "\n":
        return character
    return character.encode("unicode_escape").decode()


def printable(text: str) -> str:
    """Escape the control characters in a user's text, which a terminal would obey."""
    return "".join(_escaped(character) for character in text)


def say(text: str) -> None:
    """Print a result."""
    if speaks():
        encoding = sys.stdout.encoding or "utf-8"
        encodable = printable(text).encode(encoding, "backslashreplace").decode(encoding)
        with tqdm.external_write_mode():
            print(encodable, flush=True)


def _write_note(text: str) -> None:
    """Print on standard error, above any progress bar."""
    tqdm.write(printable(text), file=sys.stderr)


def new_paragraph() -> None:
    """Leave an empty line, which sets the results apart from the notes. Standard output does not get it."""
    if speaks():
        _write_note("")


def from_here(text: str) -> str:
    """Shorten a path at the start of a text, if it lies in the working directory."""
    return text.removeprefix(os.getcwd() + os.sep)


def fail(text: str) -> None:
    """Print why the program ends."""
    if speaks():
        _write_note(f"error: {text}")


def scores(metrics: Mapping[str, float]) -> str:
    """Put metrics on one line. The scores of unseen rows come first."""
    names = [name for name in metrics if name != "step" and "_head_" not in name]
    names.sort(key=lambda name: not name.endswith("_unseen"))
    return ", ".join(f"{name} {score_text(name, float(metrics[name]))}" for name in names)


def support(verdict: Any, metric: str) -> None:
    """Print a metric's interval, number of examples and baseline, to go under a line of scores.

    If there is a score of the unseen rows besides that of the whole split, each of the two gets a line.
    """
    if verdict is None:
        return
    headline = verdict.headline(metric)
    whole_split = metric.removesuffix("_unseen")
    names = [headline] if headline == whole_split else [headline, whole_split]
    for name in map(verdict.headline, verdict.shown_first):
        if name not in names:
            say(f"  {name} {score_text(name, verdict.scores[name])}: {verdict.support(name)}")
    for name in names:
        if name in verdict.scores:
            say(f"  {name}: {verdict.support(name)}")


def _is_of_a_library(record: logging.LogRecord) -> bool:
    return record.name.partition(".")[0] not in _OUR_PACKAGES


def _keep_our_lines_from_root_handlers() -> None:
    """Filter the handlers that would print each of our lines again.

    torch-xla adds one to the root logger when it is imported, and ONNX Runtime when it quantises.
    """
    for handler in logging.root.handlers:
        if type(handler) is logging.StreamHandler:
            handler.addFilter(_is_of_a_library)


class _Handler(logging.Handler):
    """Prints log records so that they do not break a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        _keep_our_lines_from_root_handlers()
        if speaks():
            label = "warning: " if record.levelno >= logging.WARNING else ""
            _write_note(label + record.getMessage())


def _show_warning(message: Warning | str, category: type[Warning], filename: str, lineno: int, *_: Any) -> None:
    """Print a Python warning as ours are, on any rank. Python would add a full path and a line of source."""
    file_name = filename.rpartition(f"site-packages{os.sep}")[2]
    _write_note(f"warning: {str(message).strip()} ({category.__name__} in {from_here(file_name)}, line {lineno})")


@contextmanager
def attached() -> Iterator[None]:
    """Show our packages' log records, and Python's warnings, while the program runs."""
    handler = _Handler()
    loggers = [logging.getLogger(name) for name in _OUR_PACKAGES]
    for logger in loggers:
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
    try:
        with warnings.catch_warnings():
            for pattern in _IGNORED_WARNINGS:
                warnings.filterwarnings("ignore", pattern)
            warnings.showwarning = _show_warning  # type: ignore[assignment]
            yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)


def _disabled_bar(make_bar: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    options = kwargs | {"disable": True}
    return make_bar(*args, **options)


@cache
def _show_only_slow_downloads() -> None:
    """Have a download's bar appear only after two seconds, and vanish at its end.

    The hub leaves a bar on the screen for each file, however small, and has no setting but to hide them all.
    """
    from huggingface_hub.utils import tqdm as download_bar

    open_bar = download_bar.__init__

    def open_passing_bar(*args: Any, **kwargs: Any) -> None:
        options: dict[str, Any] = kwargs | {"delay": 2, "leave": False}
        open_bar(*args, **options)

    download_bar.__init__ = open_passing_bar  # type: ignore[method-assign]


def quieten_libraries() -> None:
    """Turn down the libraries' logging. Call this after importing them, because they set their own levels then."""
    import transformers

    for name in ("lightning", "lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    logging.getLogger("lightning.pytorch.callbacks").setLevel(logging.INFO)  # These log only when asked to.
    if "HF_HUB_VERBOSITY" not in os.environ:
        logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
        _show_only_slow_downloads()
    if "TRANSFORMERS_VERBOSITY" not in os.environ:
        # This hides the report on loaded weights. The backbone checks it, and turns what matters into an error.
        transformers.logging.set_verbosity_error()
        transformers.logging.set_tqdm_hook(_disabled_bar)
    os.environ.setdefault("HF_DATASETS_DISABLE_PROGRESS_BARS", "1")
