"""The time to build one batch from the token cache, and its padding.

python -m benchmarks.packing CONFIG --data.train FILE [more options of fit]
"""

import sys
import time
from dataclasses import replace
from statistics import median

from datamodules.batching.plan import Plan
from lit_runner.cli import TextCLI

_SIZES, _REPEATS = (32, 256, 1024), 30


def main() -> None:
    """Print a row for each size of batch."""
    cli = TextCLI("inspect", ["--config", *sys.argv[1:]])
    cli.datamodule.connect(cli.model, "fit")
    cli.datamodule.load("fit")
    loader = cli.datamodule.train_dataloader()
    for size in _SIZES:
        sized, times, tokens, slots = replace(loader, plan=Plan(loader.plan.size, size, 0)), [], 0, 0
        for epoch in range(_REPEATS):
            start = time.perf_counter()
            (batch,) = sized.batches(epoch, 0)
            times.append(time.perf_counter() - start)
            tokens, slots = tokens + batch.tokens, slots + batch.slots
        print(f"{len(batch.examples):>5} examples: {1000 * median(times):5.1f} ms, {1 - tokens / slots:.1%} padding")


if __name__ == "__main__":
    main()
