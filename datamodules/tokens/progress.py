"""Shows how many rows have been tokenised, where that takes long."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator

from tqdm import tqdm

from datamodules.sources.record import Record

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 60.0


def _logged(records: Iterable[Record], title: str) -> Iterator[Record]:
    logged_at = time.monotonic()
    for count, record in enumerate(records):
        if time.monotonic() - logged_at >= _SECONDS_BETWEEN_LINES:
            log.info("%s: %s rows so far", title, f"{count:,}")
            logged_at = time.monotonic()
        yield record


def with_progress(records: Iterable[Record], split: str) -> Iterable[Record]:
    """Count records on a terminal. A log file would keep every redrawing, so it gets a plain line now and then."""
    title = f"Tokenising {split}"
    if not sys.stderr.isatty():
        return _logged(records, title)
    return tqdm(records, desc=title, unit=" rows", unit_scale=True, delay=2, leave=False)
