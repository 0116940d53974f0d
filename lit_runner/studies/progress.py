"""One progress bar over all the runs of a study."""

from collections.abc import Iterator
from contextlib import contextmanager

from lightning import Trainer

from lit_runner.bar import Bar
from lit_runner.progress import StepProgress


class StudyProgress(StepProgress):
    """Takes the place of each run's own bar. It counts runs, and the share of the current one that is done.

    Attributes:
        run_count: How many runs the study is expected to have. A search corrects it as it goes.
        runs_done: How many of them have ended, in this process or in an earlier one.
        stopped_in: The subrun that a signal has interrupted, if any.
    """

    def __init__(self, run_count: int) -> None:
        super().__init__()
        self.run_count = run_count
        self.runs_done = 0
        self.stopped_in: str | None = None
        self._titles: list[str] = []
        self._own_title = "Training"

    @property
    def _running(self) -> str | None:
        """The subrun under way, such as "seed 3, fold 2 of 5"."""
        return ", ".join(self._titles) or None

    @contextmanager
    def subrun(self, title: str) -> Iterator[None]:
        """Name the subrun that the context trains."""
        self._titles.append(title)
        try:
            yield
        except SystemExit:
            self.stopped_in = self.stopped_in or self._running
            raise
        finally:
            self._titles.pop()

    def attach(self, trainer: Trainer, title: str | None = None) -> None:
        """Replace a trainer's built-in bar. `title` names the study's own run."""
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        callbacks[:] = [self if type(callback) is StepProgress else callback for callback in callbacks]
        self._own_title = title or self._own_title

    def _prepare_bar(self, bar: Bar) -> None:
        bar.title = (self._running or self._own_title).capitalize()
        bar.total = max(self.run_count, self.runs_done + 1)
        bar.begin_stretch(self.runs_done)
        bar.stretches_ahead = int(bar.total) - self.runs_done

    def _place_bar(self, bar: Bar, trainer: Trainer) -> None:
        bar.stretches_ahead = int(bar.total) - self.runs_done - 1

    def _position(self) -> float:
        return self.runs_done + self._step / self._total_steps

    def _end_run(self) -> None:
        """Leave the study's bar open for the next run."""
        self._end_evaluation()
