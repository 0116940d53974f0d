"""`fit` under `neuron_parallel_compile`, which only collects the graphs of a short run."""

import logging
import tempfile
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.strategies import Strategy

from callbacks import Samples, Specialization, Throughput
from lit_models.training.losses import LossTally
from lit_runner import session
from lit_runner.cli import TextCLI
from lit_runner.hardware.ranks import started

log = logging.getLogger(__name__)


class _UncheckedTally(LossTally):
    """Takes no garbage for a run that has diverged."""

    def require_finite(self, strategy: Strategy, step: int) -> None:
        pass


class _ValidateAtTheEnd(Callback):
    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        trainer.should_stop |= trainer.global_step == trainer.max_steps  # Lightning validates before it stops.


def collect_graphs(cli: TextCLI) -> None:
    """Train and validate, and write nothing but the compiler's cache. A run in the folder is left as it is."""
    log.info("neuron_parallel_compile is collecting graphs: the numbers mean nothing, and nothing is saved.")
    model, data = cli.model, cli.datamodule
    model.losses = _UncheckedTally()
    with tempfile.TemporaryDirectory() as scratch:
        cli.config_init.trainer.default_root_dir, cli.config_init.trainer.logger = scratch, False
        trainer = session.build_trainer(
            cli, session.find_run_folder(cli), [Throughput(), Samples(), _ValidateAtTheEnd()]
        )
        for callback in trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(callback, Specialization):
                callback.dirpath = scratch
        with started(trainer, model, data.cache_dir / "received"):
            trainer.fit(model, datamodule=data)
