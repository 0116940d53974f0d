"""The processes of a run, started early so that they can agree on where it begins."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from lightning import LightningModule, Trainer

from lit_models.training import lightning_internals
from lit_models.training.ranks import from_all_ranks
from lit_runner.console import LAUNCHER_VARIABLE
from lit_runner.errors import UsageError, exit_status

Result = TypeVar("Result")
_SEND_BYTES = 2**26


class Ranks:
    """With one process each method simply does the work."""

    def __init__(self, trainer: Trainer, module: LightningModule, scratch: Path) -> None:
        self._trainer = trainer
        self._scratch, self._gather = scratch, partial(from_all_ranks, trainer=trainer)
        self.received = ExitStack()
        strategy = trainer.strategy
        if strategy.launcher is not None or trainer.world_size > 1:
            strategy.connect(module)
            try:
                lightning_internals.cluster_of(trainer).validate_settings(trainer.num_devices, trainer.num_nodes)
            except ValueError as error:
                raise UsageError(str(error).replace("HINT: ", "")) from None
            if strategy.launcher is None:
                strategy.setup_environment()
            else:
                os.environ[LAUNCHER_VARIABLE] = str(os.getpid())
                strategy.launcher.launch(strategy.setup_environment, trainer=trainer)

    def each(self, work: Callable[[], Result]) -> Result:
        """Run on all ranks. A known error on any of them is raised on all, so that none is left waiting."""
        result: Any = None
        failure = None
        try:
            result = work()
        except Exception as error:
            if exit_status(error) is None:
                raise
            failure = error
        if first_failure := next(filter(None, self._gather(failure)), None):
            raise first_failure
        return result

    def first(self, work: Callable[[], Result]) -> Result:
        """Run on rank 0, and give every rank the result."""
        return self._gather(self.each(lambda: work() if self._trainer.is_global_zero else None))[0]

    def share_file(self, path: Path) -> Path:
        """Rank 0's file, as a path that this rank can read. Nodes that do not see it are sent a copy."""

        def stamp() -> tuple[int, int] | None:
            return (path.stat().st_size, path.stat().st_mtime_ns) if path.is_file() else None

        stamps = self._gather(stamp())
        if all(each == stamps[0] for each in stamps):
            return path
        trainer = self._trainer
        lacks = stamps[trainer.global_rank] != stamps[0]
        copy = None
        if lacks and trainer.local_rank == 0:
            self._scratch.mkdir(parents=True, exist_ok=True)
            copy = Path(self.received.enter_context(tempfile.TemporaryDirectory(dir=self._scratch)), path.name)
        with (
            open(path if trainer.is_global_zero else os.devnull, "rb") as source,
            open(copy or os.devnull, "wb") as target,
        ):
            while block := trainer.strategy.broadcast(source.read(_SEND_BYTES)):
                target.write(block)
        copies = self._gather(copy)
        return copies[trainer.global_rank - trainer.local_rank] if lacks else path


@contextmanager
def started(trainer: Trainer, module: LightningModule, scratch: Path) -> Iterator[Ranks]:
    """Launch or join the other processes."""
    ranks = Ranks(trainer, module, scratch)
    with ranks.received:
        yield ranks
        ranks.each(lambda: None)  # None leaves while another still needs it.
