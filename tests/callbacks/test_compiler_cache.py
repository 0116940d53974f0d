import logging
from pathlib import Path

import lightning
import torch
from torch._dynamo.utils import counters
from torch._inductor.utils import fresh_cache

from callbacks import CompilerCache


def test_a_restart_on_another_machine_finds_what_was_compiled(caplog):
    def start():
        torch._dynamo.reset()
        counters.clear()
        trainer, callback = lightning.Trainer(accelerator="cpu", logger=False), CompilerCache("cache.bin")
        with fresh_cache():
            callback.on_fit_start(trainer, None)
            torch.compile(lambda values: values @ values)(torch.ones(3, 3))
            callback.on_save_checkpoint(trainer, None, {})
        return counters["inductor"]["fxgraph_cache_miss"]

    assert (start(), start()) == (1, 0)
    Path("cache.bin").write_bytes(Path("cache.bin").read_bytes()[:40])
    with caplog.at_level(logging.WARNING):
        assert (start(), start()) == (1, 0)
    assert caplog.text.count("compiled again") == 1
