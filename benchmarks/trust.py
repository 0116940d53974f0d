"""Whether intervals, probabilities and the list of wrong labels hold on Banking77, with MiniLM.

python -m benchmarks.trust whole|few --data FOLDER [--seeds 1] [--keep FOLDER]

`whole` trains on all of it, and tests with and without 5% of the labels flipped. `few` trains on 271 rows of five
unequal classes, and sets the interval of its hold-out beside the score on their other rows.
"""

import argparse
import csv
import json
import re
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.seeds import case_parser, seed_folders
from benchmarks.workloads import MINILM
from callbacks.scored_file import ScoredFile
from lit_models.metrics.calibration import calibration_error
from lit_models.metrics.evaluation import Evaluation
from lit_models.metrics.table import TableBuilder
from lit_runner import main as lit_text

_FEW = {"card_arrival": 130, "card_delivery_estimate": 70, "order_physical_card": 40, "getting_spare_card": 20}
_FEW |= {"get_physical_card": 11}


def _read(path: Path) -> list[list[str]]:
    with path.open(newline="") as file:
        return [[" ".join(text.split()), label] for text, label in list(csv.reader(file))[1:]]


def _write(path: Path, rows: list[list[str]]) -> Path:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("text", "category"), *rows])
    return path


def _run(command: str, folder: Path, settings: dict[str, Any]) -> dict[str, Any]:
    config = {"config": "plain/classification", "run_dir": folder, "model.pretrained": MINILM, "wandb.mode": "disabled"}
    config["model.pooling"] = "first"
    config = config if command == "fit" else {"config": folder / "config.yaml"}
    with (folder.parent / "output.log").open("a") as log, redirect_stdout(log):
        lit_text([command, *(f"--{name}={value}" for name, value in (config | settings).items())])
    return json.loads((folder / "run.json").read_text())


@contextmanager
def _time_spent_on_verdicts() -> Iterator[Counter[str]]:
    """The main thread's, on intervals, baselines, the temperature and the file of scored examples."""
    seconds = Counter[str]()

    def timed(method: Any) -> Any:
        def call(*args: Any) -> Any:
            start, result = time.thread_time(), method(*args)
            seconds.update(spent=time.thread_time() - start)  # type: ignore[call-overload]
            return result

        return call

    with ExitStack() as patches:
        parts = (Evaluation, "end"), (TableBuilder, "add"), (ScoredFile, "write")
        for cls, name in parts:
            patches.enter_context(mock.patch.object(cls, name, timed(getattr(cls, name))))
        yield seconds


def whole(scratch: Path, options: argparse.Namespace) -> str:
    """The calibration error on the test set, and the flipped labels among the first 100 that are listed."""
    recipe = {"model.lr": 3e-4, "model.weight_decay": 0, "data.global_batch_size": 32, "trainer.max_epochs": 3}
    recipe |= {"data.train": options.data / "banking77", "seed_everything": options.seed}
    with _time_spent_on_verdicts() as seconds:
        start, record = time.thread_time(), _run("fit", folder := scratch / "run", recipe)
    share = seconds["spent"] / (time.thread_time() - start)
    file = ScoredFile.read((folder / "samples/test.parquet").read_bytes())
    assert file is not None
    error = calibration_error(file.scored.columns["confidence"], file.scored.scorer.hits(file.scored.numbers)["acc"])

    rows, random = _read(options.data / "banking77/test.csv"), np.random.default_rng(options.seed)
    names, flipped = {label for _, label in rows}, random.choice(len(rows), len(rows) // 20, replace=False)
    for at in flipped:
        rows[at][1] = random.choice(sorted(names - {rows[at][1]}))
    files = {"output": scratch / "predictions.jsonl", "wrong_labels": (wrong := scratch / "wrong.jsonl")}
    _run("test", folder, files | {"data.test": _write(scratch / "flipped.csv", rows)})
    listed = np.isin([int(line) - 2 for line in re.findall(r'csv, line (\d+)"', wrong.read_text())], flipped)
    return (
        f"accuracy {record['test_scores']['test_acc']:.4f}, calibration error {error:.4f}; {listed[:100].sum()} of the "
        f"first 100 were flipped, and {listed.sum()} of all {len(listed)}, out of {len(flipped)}; "
        f"verdicts took {share:.2%}"
    )


def few(scratch: Path, options: argparse.Namespace) -> str:
    """The other rows are weighted to the classes' shares, as data of the same kind would have them."""
    rows = [
        row for name in ("train", "test") for row in _read(options.data / f"banking77/{name}.csv") if row[1] in _FEW
    ]
    seen, sides = Counter[str](), (list[list[str]](), list[list[str]]())
    for row in np.random.default_rng(options.seed).permutation(rows).tolist():
        seen[row[1]] += 1
        sides[seen[row[1]] > _FEW[row[1]]].append(row)
    recipe = {"model.lr": 2e-4, "trainer.max_epochs": 4, "data.train": _write(scratch / "few.csv", sides[0])}
    best = _run("fit", folder := scratch / "run", recipe | {"seed_everything": options.seed})["best"]
    _run(
        "test",
        folder,
        {"data.test": _write(scratch / "rest.csv", sides[1]), "output": (made := scratch / "rest.jsonl")},
    )
    records = list(map(json.loads, made.read_text().splitlines()))
    right = [each["prediction"] == each["target"] for each in records]
    weights = [_FEW[name] / (seen[name] - _FEW[name]) for name in (each["target"] for each in records)]
    return (
        f"held out {best['value']:.3f} ({best['interval'][0]:.3f} to {best['interval'][1]:.3f}); "
        f"the other {len(right)} rows {np.average(right, weights=weights):.3f}, and unweighted {np.mean(right):.3f}"
    )


def main() -> None:
    """Print a line for each seed."""
    cases = {"whole": whole, "few": few}
    options = case_parser(__doc__, cases).parse_args()
    for scratch in seed_folders(options):
        print(f"Seed {options.seed}: {cases[options.case](scratch, options)}", flush=True)


if __name__ == "__main__":
    main()
