"""Kill a run again and again with SIGKILL, and check that it ends exactly as an unbroken one does.

python -m benchmarks.kill_and_resume --kills 50 -- --config plain/classification --trainer.max_epochs 2
"""

import argparse
import json
import multiprocessing
import os
import random
import tempfile
import time
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import torch

from lit_runner import main as lit_text

_BY_THE_CLOCK = ("time", "examples_per_second", "tokens_per_second", "peak_memory_gib", "padding_fraction")


def _fit(args: list[str], log: Path) -> None:
    with log.open("a") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    lit_text(["fit", *args, "--wandb.mode=disabled"])


def _start(args: list[str], run_dir: Path) -> BaseProcess:
    # Each start is a new process, forked after the imports so that kills fall in the run and not in those.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["lit_runner.commands.fit"])
    process = context.Process(target=_fit, args=([*args, f"--run_dir={run_dir}"], run_dir.with_suffix(".log")))
    process.start()
    return process


def _wait_for(process: BaseProcess, condition: Callable[[], bool]) -> None:
    while process.is_alive() and not condition():
        time.sleep(0.001)


def _require_success(process: BaseProcess, run_dir: Path) -> None:
    process.join()
    if process.exitcode:
        raise SystemExit(f"A run failed:\n{run_dir.with_suffix('.log').read_text()[-3000:]}")


def _partial_files(run_dir: Path) -> set[tuple[str, int]]:
    try:
        return {(path.name, path.stat().st_mtime_ns) for path in run_dir.glob("checkpoints/.*.partial")}
    except FileNotFoundError:
        return set()


def _rows(run_dir: Path) -> list[dict[str, Any]]:
    lines = (run_dir / "metrics.jsonl").read_text().splitlines()
    return [{key: value for key, value in json.loads(line).items() if key not in _BY_THE_CLOCK} for line in lines]


def differences(ours: Path, theirs: Path) -> list[str]:
    """What is not bit for bit the same in two run folders."""
    found = [] if _rows(ours) == _rows(theirs) else ["metrics.jsonl"]
    for name in ("checkpoints/last.ckpt", "checkpoints/best.ckpt"):
        one, other = (torch.load(folder / name, weights_only=True)["state_dict"] for folder in (ours, theirs))
        found += [f"{name}: {key}" for key in one if not torch.equal(one[key], other[key])]
    weights = "model/model.safetensors"
    return found + ([] if (ours / weights).read_bytes() == (theirs / weights).read_bytes() else [weights])


def _kill_once(args: list[str], run_dir: Path, moment: str, delay: float) -> bool:
    """Start the run and kill it `delay` seconds after `moment`. Returns whether a save was under way."""
    record, stale = run_dir / "run.json", _partial_files(run_dir)
    written = record.stat().st_mtime_ns if record.exists() else None
    process = _start(args, run_dir)
    if moment == "training":
        _wait_for(process, lambda: record.exists() and record.stat().st_mtime_ns != written)
    elif moment == "save":
        _wait_for(process, lambda: bool(_partial_files(run_dir) - stale))
    process.join(delay)
    if not process.is_alive():
        _require_success(process, run_dir)
        raise SystemExit("The run finished before all kills were made. Give it more steps.")
    process.kill()
    process.join()
    return bool(_partial_files(run_dir) - stale)


def kill_and_resume(args: list[str], kills: int, work: Path, seed: int = 0) -> dict[str, Any]:
    """Run `args` unbroken, and again with `kills` kills: during start-up, training and saves."""
    unbroken, killed = work / "unbroken", work / "killed"
    process = _start(args, unbroken)
    began = time.time()
    _wait_for(process, (unbroken / "run.json").exists)
    start_up = time.time() - began
    _require_success(process, unbroken)
    training = time.time() - began - start_up

    chance = random.Random(seed)
    # All kills together use up about half of the run, and a save's delay may carry past its end.
    longest = {"start": start_up, "training": 1.5 * training / kills, "save": min(0.5, 0.2 * training / kills)}
    moments = [("training", "save", "training", "save", "start")[kill % 5] for kill in range(kills)]
    chance.shuffle(moments)
    in_saves, steps = 0, set()
    for moment in moments:
        in_saves += _kill_once(
            args, killed, moment, chance.random() ** (3 if moment == "save" else 1) * longest[moment]
        )
        steps.add(json.loads((killed / "run.json").read_text())["step"] if (killed / "run.json").exists() else 0)
    _require_success(_start(args, killed), killed)
    return {
        "kills": kills,
        "kills during a save": in_saves,
        "different steps continued from": len(steps),
        "steps": _rows(killed)[-1]["step"],
        "differences": differences(killed, unbroken),
    }


def main() -> None:
    """Print the outcome, and fail if the runs differ."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("fit", nargs="+", help="The options of fit, after --.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        outcome = kill_and_resume(options.fit, options.kills, Path(work), options.seed)
    print(json.dumps(outcome, indent=2))
    raise SystemExit(bool(outcome["differences"]))


if __name__ == "__main__":
    main()
