"""The time and the private memory that it takes to reach the first step, as the data or the run grows.

Each measurement is a whole `fit` in a process of its own, on a tiny model with T5's tokenizer, so
that what grows is not hidden behind the weights. Linux only.

python -m benchmarks.first_step rows | text | resume
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import torch

_ROOT = Path(__file__).parents[1]
_TINY = {"d_model": 16, "d_kv": 4, "d_ff": 16, "num_heads": 2, "num_layers": 2, "num_decoder_layers": 1}
_FIT = [
    "--model.from_scratch=true",
    f"--model.config_overrides={json.dumps(_TINY)}",
    "--wandb.mode=disabled",
    "--trainer.log_every_n_steps=1",
    "--data.max_val_examples=1",
    "--data.global_batch_size=2",
    "--model.max_new_tokens=1",
]


def private_megabytes(process_id: int) -> float:
    """Resident memory that no file backs. Mapped files, which the system can drop, do not count."""
    found = re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{process_id}/status").read_text())
    return int(found[1]) * 1024 / 1e6 if found else 0.0


def first_step(args: list[str], run_dir: Path) -> tuple[float, float]:
    """The seconds from the launch until the run logs a new step, and its most private memory till then."""
    metrics = run_dir / "metrics.jsonl"

    def steps_logged() -> int:
        if not metrics.exists():
            return 0
        with metrics.open("rb") as file:
            file.seek(max(0, metrics.stat().st_size - 4096))
            return max(map(int, re.findall(rb'"step": (\d+),[^\n]*"train_loss"', file.read())), default=0)

    before, began, peak = steps_logged(), time.perf_counter(), 0.0
    command = [sys.executable, str(_ROOT / "run.py"), "fit", *args, *_FIT, f"--run_dir={run_dir}"]
    with tempfile.TemporaryFile("w+") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        while steps_logged() == before:
            if process.poll() is not None:
                log.seek(0)
                raise SystemExit(log.read())
            peak = max(peak, private_megabytes(process.pid))
            time.sleep(0.02)
        return time.perf_counter() - began, peak


def _sentences(words: int) -> Iterator[str]:
    vocabulary = re.findall(r"[a-z]+", (_ROOT / "configs/samples/mlm.txt").read_text())
    chance = random.Random(0)
    while True:
        yield " ".join(chance.choices(vocabulary, k=words))


def _compare(results: dict[str, tuple[float, float]]) -> None:
    for name, (seconds, megabytes) in results.items():
        print(f"{name:<28}{seconds:7.1f} s{megabytes:8.0f} MB")
    small, large = list(results.values())[:2]
    print(f"second over first: {large[0] / small[0]:.2f} times the time, {large[1] - small[1]:+.0f} MB")


def rows(work: Path) -> None:
    """A hundred thousand and a million questions."""
    results = {}
    for count in (100_000, 1_000_000):
        with (path := work / f"{count}.csv").open("w") as file:
            file.write("question,answer\n")
            file.writelines(f"{text}?,{text[:12]}\n" for _, text in zip(range(count), _sentences(10), strict=False))
        results[f"{count:,} rows"] = first_step(
            ["--config=plain/qna", f"--data.train={path}", "--trainer.max_steps=1"], work / f"run{count}"
        )
    _compare(results)


def text(work: Path) -> None:
    """20 and 200 MB of text, and the larger one a second time."""
    results = {}
    for name, megabytes in (("20 MB", 20), ("200 MB", 200), ("200 MB, second start", 200)):
        if not (path := work / f"{megabytes}.txt").exists():
            with path.open("w") as file:
                documents = _sentences(150)
                while file.tell() < megabytes * 1e6:
                    file.write(next(documents) + "\n")
        args = ["--config=plain/mlm", f"--data.train={path}", "--trainer.max_steps=1", "--data.num_workers=2"]
        results[name] = first_step(args, work / name)
    _compare(results)


def resume(work: Path) -> None:
    """Continue at step 10 and at step 100,000. The far run is the near one with its counter and its log extended."""
    args = ["--config=plain/qna", "--trainer.max_epochs=-1", "--model.schedule=constant"]
    times: dict[int, list[tuple[float, float]]] = {10: [], 100_000: []}
    for step in times:
        run_dir = work / f"run{step}"
        first_step([*args, "--trainer.max_steps=10"], run_dir)
        last = run_dir / "checkpoints/last.ckpt"
        torch.save(torch.load(last, weights_only=True) | {"global_step": step}, last)
        row = json.loads((run_dir / "metrics.jsonl").read_text().splitlines()[0])
        (run_dir / "metrics.jsonl").write_text(
            "".join(json.dumps(row | {"step": each + 1}) + "\n" for each in range(step))
        )
    for repeat in range(1, 4):
        for step, measured in times.items():
            measured.append(first_step([*args, f"--trainer.max_steps={step + repeat}"], work / f"run{step}"))
    _compare({f"step {step:,} (median of 3)": sorted(measured)[1] for step, measured in times.items()})


def main() -> None:
    """Run one comparison, with a token cache of its own."""
    comparisons = {"rows": rows, "text": text, "resume": resume}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("comparison", choices=comparisons)
    chosen = comparisons[parser.parse_args().comparison]
    with tempfile.TemporaryDirectory() as work:
        os.environ["LIT_TEXT_CACHE"] = f"{work}/cache"
        chosen(Path(work))


if __name__ == "__main__":
    main()
