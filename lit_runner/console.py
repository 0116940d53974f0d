"""What the terminal shows: results on standard output, notes and warnings on standard error."""

import html
import logging
import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

LAUNCHER_VARIABLE = "LIT_TEXT_LAUNCHER"
"""Holds the id of the process that started the other ranks."""

_OUR_PACKAGES = ("lit_runner", "callbacks", "lit_models", "datamodules")
# Advice that does not apply here, and deprecations inside the libraries themselves.
_NOISE = (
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
    """Of several processes on a node, only the first prints."""
    return os.environ.get("LOCAL_RANK", os.environ.get("SLURM_LOCALID", "0")) == "0"


def notebook() -> Any:
    """IPython's shell, if this runs in a notebook."""
    shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    return shell if hasattr(shell, "kernel") else None


def show_page(page: str) -> None:
    """In a notebook, show an HTML page under the cell. The frame keeps their styles apart."""
    if (shell := notebook()) and speaks():
        frame = f'<iframe sandbox srcdoc="{html.escape(page)}" style="width: 100%; height: 900px; border: 0"></iframe>'
        shell.display_pub.publish({"text/html": frame, "text/plain": "The report."})


def printable(text: str) -> str:
    """Users' text may hold control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)


def say(text: str) -> None:
    """Print a result."""
    if speaks():
        encoding = sys.stdout.encoding or "utf-8"
        print(printable(text).encode(encoding, "backslashreplace").decode(encoding), flush=True)


def fail(text: str) -> None:
    """Print why the program ends."""
    if speaks():
        print(f"error: {printable(text)}", file=sys.stderr, flush=True)


def scores(metrics: Mapping[str, float]) -> str:
    """Put metrics on one line. Those that leave out the rows that were trained on come first."""
    names = [name for name in metrics if name != "step" and "_head_" not in name]
    names.sort(key=lambda name: not name.endswith("_unseen"))
    return ", ".join(f"{name} {float(metrics[name]):.4f}" for name in names)


def support(verdict: Any, metric: str) -> None:
    """Under a line of scores, print the interval, the examples and the baseline of one, and of its twin."""
    if verdict is None:
        return
    for name in dict.fromkeys([verdict.headline(metric), metric.removesuffix("_unseen")]):
        if name in verdict.scores:
            say(f"  {name}: {verdict.support(name)}")


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        if speaks():
            label = "warning: " if record.levelno >= logging.WARNING else ""
            tqdm.write(label + printable(record.getMessage()), file=sys.stderr)


@contextmanager
def attached() -> Iterator[None]:
    """Show our packages' log records while the program runs."""
    handler = _Handler()
    loggers = [logging.getLogger(name) for name in _OUR_PACKAGES]
    for logger in loggers:
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
    try:
        with warnings.catch_warnings():
            for pattern in _NOISE:
                warnings.filterwarnings("ignore", pattern)
            yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)


def _is_of_a_library(record: logging.LogRecord) -> bool:
    return record.name.partition(".")[0] not in _OUR_PACKAGES


def quieten_libraries() -> None:
    """Call after they are imported, which is when they set their own levels."""
    import transformers

    for name in ("lightning", "lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    logging.getLogger("lightning.pytorch.callbacks").setLevel(logging.INFO)  # These speak only when asked to.
    for handler in logging.root.handlers:
        # torch-xla adds one when it is imported, which would print each of our lines again.
        if type(handler) is logging.StreamHandler:
            handler.addFilter(_is_of_a_library)
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    if "TRANSFORMERS_VERBOSITY" not in os.environ:
        # Its load report is checked by the backbone, which turns what matters into an error.
        transformers.logging.set_verbosity_error()
        transformers.logging.set_tqdm_hook(lambda factory, args, kwargs: factory(*args, **kwargs | {"disable": True}))
    os.environ.setdefault("HF_DATASETS_DISABLE_PROGRESS_BARS", "1")
