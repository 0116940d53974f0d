"""lit-text against Hugging Face's Trainer: the same model, examples, batch, optimiser, dropout, precision and threads.

python -m benchmarks.against_trainer [--data FOLDER] [--only qna generation] [--repeats 3] [-- more options of fit]
"""

import argparse
import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
import transformers

from benchmarks.ablations import ABLATIONS
from benchmarks.contestants import Workload
from benchmarks.random_models import build_from_config
from benchmarks.workloads import NEED_DATA_AND_HUB, ON_CPU, ON_GPU, rehearsal, tokenizer_texts, write_sample

_MODES = ["eager", "compiled", "ablations"]
_LARGER_BATCHES = ["sorted, batch 32", "sorted, batch 64", "sorted, batch 96"]
Pair = tuple[str, str]
"""The names of lit-text's side and of the Trainer's."""


class Side:
    """A contestant's process, which waits between its turns.

    Attributes:
        first: What it reported after its first step, with the seconds since it was started.
        turns: What it reported after each turn.
    """

    def __init__(self, name: str, workload: Workload, sample: Path, options: list[str], closing: ExitStack) -> None:
        self.name = name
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
        return (workload.batch_size * workload.steps / seconds[workload.warm_up :]).tolist()


def matmul_rate(tries: int) -> float:
    """The best FLOP/s of a large square product, in the benchmark's precision."""
    on_gpu = torch.cuda.is_available()
    square = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16) if on_gpu else torch.randn(2048, 2048)
    times = []
    for _ in range(tries):
        start = time.perf_counter()
        float((square @ square)[0, 0])
        times.append(time.perf_counter() - start)
    return 2 * len(square) ** 3 / min(times)


def _spread(values: list[float]) -> str:
    return f"{median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def _row(name: str, workload: Workload, ours: Side, theirs: Side, peak: float) -> str:
    sides = ours, theirs
    rates, flops = [side.rates(workload) for side in sides], not workload.narrow and theirs.first.get("flops")
    cells = [
        name + ", compiled" * (ours.name != "lit-text"),
        theirs.name,
        _spread([own / other for own, other in zip(*rates, strict=True)]),
        " / ".join(f"{float(f'{median(each):.3g}'):g}" for each in rates),
        " / ".join(f"{side.turns[-1]['gib']:.2f}" for side in sides),
        " / ".join(f"{side.first['seconds']:.0f}" for side in sides),
        " / ".join(f"{flops * median(each) / peak:.0%}" for each in rates) if flops else "",
    ]
    return f"| {' | '.join(cells)} |"


def compare(name: str, workload: Workload, pairs: list[Pair], options: argparse.Namespace) -> list[str]:
    """Print a row for each pair of sides. All take turns on one sample. Returns remarks."""
    names, random_weights = (
        dict.fromkeys(side for pair in pairs for side in pair),
        options.from_config or workload.narrow,
    )
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as closing:
        if random_weights:
            texts = tokenizer_texts(workload, options.data)
            workload = replace(workload, model=build_from_config(workload, texts, Path(scratch) / "model"))
        write_sample(workload, options.data, sample := Path(scratch) / "sample.jsonl", grouped="grouped" in names)
        sides = {side: Side(side, workload, sample, options.options, closing) for side in names}
        peak = 0.0
        for turn in range((workload.warm_up + options.repeats) * workload.turns):
            for side in list(sides.values())[:: -1 if turn % 2 else 1]:
                side.take_a_turn()
            peak = max(peak, matmul_rate(tries=2))  # It has to meet the same load on the machine as the sides do.
    for ours, theirs in pairs:
        options.show(_row(name, workload, sides[ours], sides[theirs], peak))
    if not workload.generates:
        return []
    outputs = list(zip(*(sides[side].turns[0]["outputs"] for side in pairs[0]), strict=True))
    same = f"{sum(own == other for own, other in outputs)} of {len(outputs)} outputs are the same."
    caveat = " Random weights seldom end a sequence, so this leaves out the gain from those that end early."
    return [f"Generation, {pairs[0][1]}: {same}" + caveat * bool(random_weights)]


def _comparisons(name: str, workload: Workload, modes: list[str]) -> Iterator[tuple[Workload, list[Pair]]]:
    if "eager" in modes:
        yield workload, [("lit-text", "default")]
        if workload.grouped_steps:
            peers = ["grouped", *_LARGER_BATCHES] if workload.generates else ["grouped"]
            yield replace(workload, steps=workload.grouped_steps), [("lit-text", peer) for peer in peers]
    if "compiled" in modes and workload.compiles:
        # A CUDA graph is recorded the second time that its shape comes.
        yield replace(workload, warm_up=2), [("lit-text compiled", "default"), ("lit-text compiled", "compiled")]
    if "ablations" in modes and (tried := [each for each, (case, *_) in ABLATIONS.items() if case == name]):
        yield workload, [("lit-text", f"lit-text without {each}") for each in tried]


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, help="The folder of the public data sets. Without it the text is made up.")
    parser.add_argument("--only", nargs="+", choices=list(ON_CPU | ON_GPU), help="The cases to run.")
    parser.add_argument("--modes", nargs="+", choices=_MODES, default=_MODES[:2], help="How lit-text's side runs.")
    parser.add_argument("--repeats", type=int, default=3, help="Timed passes of each side.")
    parser.add_argument("--from_config", action="store_true", help="Build models with random weights, with no hub.")
    parser.add_argument("--gpu_cases", action="store_true", help="Without a GPU, rehearse its cases on tiny models.")
    parser.add_argument("--output", type=Path, help="A file to add the table to, row by row.")
    parser.add_argument("options", nargs="*", help="After --, more options for lit-text.")
    options = parser.parse_args()
    if (options.data and not options.data.is_dir()) or options.repeats < 1:
        parser.error("--data must be a folder (see docs/results.md), and --repeats at least 1.")
    rehearsed = {name: rehearsal(workload) for name, workload in ON_GPU.items()}
    cases = ON_GPU if torch.cuda.is_available() else rehearsed if options.gpu_cases else ON_CPU
    if unknown := set(options.only or ()) - set(cases):
        parser.error(f"This machine has no case {unknown.pop()}. It has {', '.join(cases)}.")
    if options.from_config or not options.data:
        cases = {name: workload for name, workload in cases.items() if name not in NEED_DATA_AND_HUB}
        if lacking := set(options.only or ()) - set(cases):
            parser.error(f"The case {lacking.pop()} needs --data and the hub.")
    options.cases = {name: cases[name] for name in options.only or cases}
    return options


def main() -> None:
    """Print the table."""
    options, on_gpu = _parse(), torch.cuda.is_available()

    def show(text: str) -> None:
        print(text, flush=True)
        with open(options.output or os.devnull, "a") as file:
            print(text, file=file)

    options.show = show
    logging.disable(logging.WARNING)  # Those about the data would break into the table.
    transformers.logging.disable_progress_bar()
    machine = f"{torch.cuda.get_device_name()}, bf16" if on_gpu else f"CPU, {torch.get_num_threads()} threads, fp32"
    versions = f"torch {torch.__version__}, transformers {transformers.__version__}"
    text = "real text" if options.data else "made-up text"
    gigaflops = matmul_rate(tries=12) / 1e9
    show(f"{machine}; {versions}; matrix products at {gigaflops:,.0f} GFLOP/s; {text}")
    if options.gpu_cases and not on_gpu:
        show("There is no GPU, so this is a rehearsal on tiny models. Its figures say nothing about a GPU.")
    show("\nPairs of figures are lit-text / the Trainer.\n")
    show("| Task | Trainer | Speed ratio | Examples a second | Peak GiB | First step, s | Useful FLOP/s |")
    show("|---|---|---|---|---|---|---|")
    remarks: list[str] = []
    try:
        for name, workload in options.cases.items():
            for comparison in _comparisons(name, workload, options.modes):
                remarks += compare(name, *comparison, options)
    except FileNotFoundError as error:
        raise SystemExit(f"{error.filename} is missing. docs/results.md lists the files of --data.") from None
    show("\n".join(["", *remarks]))


if __name__ == "__main__":
    main()
