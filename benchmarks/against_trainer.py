"""lit-text against Hugging Face's Trainer: the same model, examples, batch, optimiser, dropout, precision and threads.

python -m benchmarks.against_trainer --data FOLDER [--only qna generation] [--repeats 3] [-- more options of fit]
"""

import argparse
import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch

from benchmarks.contestants import Workload
from benchmarks.workloads import ON_CPU, ON_GPU, build_from_config, write_sample


class Side:
    """A contestant's process, which waits between its turns.

    Attributes:
        first: What it reported after its first step, with the seconds since it was started.
        turns: What it reported after each turn.
    """

    def __init__(self, name: str, workload: Workload, sample: Path, options: list[str], closing: ExitStack) -> None:
        reading, writing = os.pipe()
        self._log = sample.with_name(f"{name}.log")
        self._results = closing.enter_context(open(reading))  # noqa: SIM115
        precision = "bf16-mixed" if torch.cuda.is_available() else "32-true"
        command = ["-m", "benchmarks.contestants", name, json.dumps(vars(workload)), str(sample), precision, *options]
        environment = os.environ | {"RESULTS_FD": str(writing), "WANDB_MODE": "disabled"}
        environment["CUDA_VISIBLE_DEVICES"] = environment.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
        started = time.perf_counter()
        with self._log.open("w") as log:
            streams: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log, "pass_fds": [writing]}
            self._process = closing.enter_context(
                subprocess.Popen([sys.executable, *command], env=environment, **streams)
            )
        os.close(writing)
        self.first = self._read() | {"seconds": time.perf_counter() - started}
        self.turns: list[dict[str, Any]] = []

    def _read(self) -> dict[str, Any]:
        if not (line := self._results.readline()):
            raise SystemExit(f"A contestant failed:\n{self._log.read_text()[-3000:]}")
        return json.loads(line)

    def take_a_turn(self) -> None:
        """Let it run, and wait for it."""
        assert self._process.stdin is not None
        os.write(self._process.stdin.fileno(), b"\n")
        self.turns.append(self._read())

    def rates(self, workload: Workload) -> list[float]:
        """The examples a second of each whole pass."""
        seconds = np.reshape([turn["seconds"] for turn in self.turns], (-1, workload.turns)).sum(axis=1)
        return (workload.batch_size * workload.steps / seconds).tolist()


def matmul_rate() -> float:
    """The best FLOP/s of a large square product, in the benchmark's precision."""
    on_gpu = torch.cuda.is_available()
    square = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16) if on_gpu else torch.randn(2048, 2048)
    times = []
    for _ in range(12):
        start = time.perf_counter()
        float((square @ square)[0, 0])
        times.append(time.perf_counter() - start)
    return 2 * len(square) ** 3 / min(times)


def _spread(values: list[float]) -> str:
    return f"{median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def compare(name: str, workload: Workload, form: str, options: argparse.Namespace, peak: float) -> list[str]:
    """Print the row of lit-text and one form of the Trainer, which take turns on one sample. Returns remarks."""
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as closing:
        if options.from_config:
            workload = replace(workload, model=build_from_config(workload, options.data, Path(scratch) / "model"))
        write_sample(workload, options.data, sample := Path(scratch) / "sample.jsonl", grouped=form == "grouped")
        ours, theirs = sides = [Side(side, workload, sample, options.options, closing) for side in ("lit-text", form)]
        for turn in range(options.repeats * workload.turns):
            for side in sides[:: -1 if turn % 2 else 1]:
                side.take_a_turn()
    rates = [side.rates(workload) for side in sides]
    flops = theirs.first.get("flops")
    cells = [
        name,
        form,
        _spread([own / other for own, other in zip(*rates, strict=True)]),
        " / ".join(f"{median(each):.3g}" for each in rates),
        " / ".join(f"{side.turns[-1]['gib']:.2f}" for side in sides),
        " / ".join(f"{side.first['seconds']:.0f}" for side in sides),
        " / ".join(f"{flops * median(each) / peak:.0%}" for each in rates) if flops else "",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    if not workload.generates:
        return []
    pairs = list(zip(ours.turns[0]["outputs"], theirs.turns[0]["outputs"], strict=True))
    same = f"Generation, {form}: {sum(own == other for own, other in pairs)} of {len(pairs)} outputs are the same."
    caveat = " Random weights seldom end a sequence, so this leaves out the gain from those that end early."
    return [same + caveat if options.from_config else same]


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="The folder of the public data sets.")
    parser.add_argument("--only", nargs="+", choices=list(ON_CPU), default=list(ON_CPU), help="The tasks to run.")
    parser.add_argument("--repeats", type=int, default=3, help="Timed passes of each side.")
    parser.add_argument("--from_config", action="store_true", help="Build models with random weights, with no hub.")
    parser.add_argument("options", nargs="*", help="After --, more options for lit-text, such as --model.compile=true.")
    options = parser.parse_args()
    if not options.data.is_dir() or options.repeats < 1:
        parser.error("--data must be a folder (see docs/results.md), and --repeats at least 1.")
    logging.disable(logging.WARNING)  # Those about the data would break into the table.
    peak, on_gpu = matmul_rate(), torch.cuda.is_available()
    machine = f"{torch.cuda.get_device_name()}, bf16" if on_gpu else f"CPU, {torch.get_num_threads()} threads, fp32"
    print(f"{machine}; torch {torch.__version__}; matrix products at {peak / 1e9:,.0f} GFLOP/s\n")
    print("Pairs of figures are lit-text / the Trainer.\n")
    print("| Task | Trainer | Speed ratio | Examples a second | Peak GiB | First step, s | Useful FLOP/s |")
    print("|---|---|---|---|---|---|---|")
    remarks: list[str] = []
    for name in options.only:
        workload = (ON_GPU if on_gpu else ON_CPU)[name]
        try:
            remarks += compare(name, workload, "default", options, peak)
            if workload.grouped_steps:
                remarks += compare(name, replace(workload, steps=workload.grouped_steps), "grouped", options, peak)
        except FileNotFoundError as error:
            parser.error(f"{error.filename} is missing. docs/results.md lists the files of --data.")
    print("", *remarks, sep="\n")


if __name__ == "__main__":
    main()
