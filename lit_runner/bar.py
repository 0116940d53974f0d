"""A progress bar with the time left. In a file or a cloud's log it is a plain line now and then."""

import math
import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager
from typing import TypeVar

from tqdm import tqdm

from lit_runner import console

Items = TypeVar("Items", bound=Sized)

_SECONDS_BETWEEN_REDRAWS = 0.5
_FEWEST_SECONDS_BETWEEN_LINES = 30.0
_MOST_SECONDS_BETWEEN_LINES = 600.0
_DEFAULT_COLUMNS = 100


def _can_redraw() -> bool:
    return sys.stderr.isatty() or console.notebook() is not None


def _columns() -> int:
    """Return how long a line may be. One that wraps could not be redrawn."""
    try:
        columns = os.get_terminal_size(sys.stderr.fileno()).columns
    except (OSError, ValueError):
        columns = 0
    return (columns or _DEFAULT_COLUMNS) - 1


def _new_line(text: str) -> tqdm:
    """Return a line that can be redrawn, that makes way for messages, and that is wiped when it is closed."""
    # tqdm draws nothing on a terminal that reports a size of 0, as those of docker and of CI services can.
    return tqdm(desc=text, bar_format="{desc}", leave=False, ncols=_columns(), nrows=20, file=sys.stderr)


def duration(seconds: float) -> str:
    """Write a time as roughly as an estimate deserves."""
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


@contextmanager
def status(text: str) -> Iterator[None]:
    """Say on a terminal what the program is busy with, for work that cannot be counted. It leaves no line behind."""
    if not console.speaks() or not sys.stderr.isatty():
        yield
        return
    with _new_line(f"{text} ..."):
        yield


class Bar:
    """Counts work, and estimates the time left from the mean speed so far.

    The work may come in stretches, as a study's runs do. The time before each stretch is counted apart, since loading
    and compiling would otherwise be expected again at every step.

    Attributes:
        total: The whole work, in any unit. It may be infinite.
        done: How much of it is done.
        stretches_ahead: How many stretches have not begun.
        deadline: When a time limit will end the work, on the clock of `time.monotonic`.
    """

    def __init__(self, title: str, total: float = math.inf, is_shown: bool = True) -> None:
        self.title = title
        self.total = total
        self.done = 0.0
        self.stretches_ahead = 0
        self.deadline = math.inf
        self._is_shown = is_shown and console.speaks()
        self._line = _new_line(title) if self._is_shown and _can_redraw() else None
        self._opened_at = time.monotonic()
        self._moved_at: float | None = None
        self._timed_seconds = 0.0
        self._timed_work = 0.0
        self._untimed_seconds = 0.0
        self._stretches_begun = 0
        self._due_at = self._opened_at if self.is_drawn else self._opened_at + _FEWEST_SECONDS_BETWEEN_LINES

    @property
    def is_drawn(self) -> bool:
        """Whether it is a line that is redrawn."""
        return self._line is not None

    def begin_stretch(self, done: float) -> None:
        """Go on from `done`. The time until the next move is that of the setting up."""
        self.done = done
        self._moved_at = None

    def move_to(self, done: float) -> None:
        """Count work. This shows nothing, so it can be called at every step."""
        now = time.monotonic()
        if self._moved_at is None:
            self._stretches_begun += 1
            self._untimed_seconds = now - self._opened_at - self._timed_seconds
        else:
            self._timed_seconds += now - self._moved_at
            self._timed_work += done - self.done
        self._moved_at = now
        self.done = done

    def time_left(self) -> str | None:
        """Return how long the rest will take, or None if that is not known or nothing is left."""
        seconds = math.inf
        if self._timed_work > 0:
            working = (self.total - self.done) * self._timed_seconds / self._timed_work
            setting_up = self.stretches_ahead * self._untimed_seconds / self._stretches_begun
            seconds = working + setting_up
        seconds = min(seconds, self.deadline - time.monotonic())
        return duration(seconds) if 0 < seconds < math.inf else None

    def is_due(self) -> bool:
        """Return whether it is time to `show` the bar again."""
        return self._is_shown and time.monotonic() >= self._due_at

    def show(self, details: Sequence[str] = ()) -> None:
        """Redraw the bar, or else print it as a line. Such lines come ever more rarely, so that a log has few."""
        now = time.monotonic()
        if self.is_drawn:
            self.redraw(details)
            self._due_at = now + _SECONDS_BETWEEN_REDRAWS
            return
        share = [] if math.isinf(self.total) else [f"{self._percent()}%"]
        facts = ", ".join([*share, *self._with_time_left(details)])
        print(f"{self.title}: {facts}", file=sys.stderr, flush=True)
        self._due_at = now + min(now - self._opened_at, _MOST_SECONDS_BETWEEN_LINES)

    def redraw(self, details: Sequence[str] = ()) -> None:
        """Draw the bar, if it is one that is drawn. The details for which there is no room are left out, last first."""
        if self._line is None:
            return
        columns = _columns()
        start = f"{self.title} "
        if 0 < self.total < math.inf:
            graphic = tqdm.format_meter(
                n=self._percent(),
                total=100,
                elapsed=0,
                bar_format=f"{{n:3}}% |{{bar:{columns // 7}}}|",
                ascii=self._line.ascii,
            )
            start += f"{graphic} "
        facts = self._with_time_left(details)
        while facts and len(start + ", ".join(facts)) > columns:
            facts.pop()
        self._line.ncols = columns
        self._line.set_description_str(start + ", ".join(facts))

    def close(self) -> None:
        """Wipe the bar off the screen."""
        if self._line is not None:
            self._line.close()

    def _percent(self) -> int:
        return min(100, int(100 * self.done / self.total)) if self.total else 100

    def _with_time_left(self, details: Sequence[str]) -> list[str]:
        time_left = self.time_left()
        return [f"{time_left} left", *details] if time_left else list(details)


def counted(title: str, batches: Iterable[Items], total: int) -> Iterator[Items]:
    """Yield batches under a bar. `total` is the number of items in all of them."""
    bar = Bar(title, total)
    try:
        bar.redraw()
        for batch in batches:
            yield batch
            bar.move_to(bar.done + len(batch))
            if bar.is_due():
                bar.show()
    finally:
        bar.close()
