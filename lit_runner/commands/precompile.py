"""`fit` under `neuron_parallel_compile`, which only collects the graphs of a short run."""

import logging
import tempfile

from lightning.pytorch.strategies import Strategy

from callbacks import Throughput
from lit_models.losses import LossTally
from lit_runner import session
from lit_runner.cli import TextCLI
from lit_runner.hardware.ranks import started

log = logging.getLogger(__name__)


class _UncheckedTally(LossTally):
    """Takes no garbage for a run that has diverged."""

    def require_finite(self, strategy: Strategy, step: int) -> None:
        pass


def collect_graphs(cli: TextCLI) -> None:
    """Train and validate, and write nothing but the compiler's cache. A run in the folder is left as it is."""
    log.info("neuron_parallel_compile is collecting graphs: the numbers mean nothing, and nothing is saved.")
    model, data = cli.model, cli.datamodule
    model.losses = _UncheckedTally()
    with tempfile.TemporaryDirectory() as scratch:
        cli.config_init.trainer.default_root_dir, cli.config_init.trainer.logger = scratch, False
        trainer = session.build_trainer(cli, session.find_run_folder(cli), [Throughput()])
        with started(trainer, model, data.cache_dir / "received"):
            trainer.fit(model, datamodule=data)
            if "val" in data.splits:
                trainer.validate(model, datamodule=data, verbose=False)
