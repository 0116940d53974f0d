"""Exports for faster engines, against plain transformers in fp32 with batches of 32 sorted by length.

python -m benchmarks.engines MODEL_FOLDER EXPORT... --data FOLDER

A classifier is timed on Banking77's test texts, and a translator on NTREX's first lines. Both sides tokenise.
"""

import argparse
import csv
import json
import time
from collections.abc import Callable
from pathlib import Path
from statistics import fmean, median
from typing import Any

import sacrebleu
import torch

import lit_runner
from benchmarks.plain_predictor import PlainPredictor

Predict = Callable[[list[str]], list[str]]


def _exported(folder: Path) -> Predict:
    model = lit_runner.load(folder)
    return lambda texts: [record["prediction"] for record in model.predict(texts)]


def _rows(data: Path, generates: bool, lines: int) -> Any:
    if generates:
        names = "newstest2019-src.eng.txt", "newstest2019-ref.ron.txt"
        return [(data / "ntrex_en_ro" / name).read_text().splitlines()[:lines] for name in names]
    with (data / "banking77/test.csv").open(newline="") as file:
        return list(map(list, zip(*list(csv.reader(file))[1:], strict=True)))


def _race(sides: dict[str, Predict], calls: list[list[str]], repeats: int) -> dict[str, tuple[str, list[str]]]:
    """Each side's speed as a ratio to the first's, and its outputs. They take turns."""
    seconds, outputs = {name: list[float]() for name in sides}, {}
    for name, predict in [*sides.items()] * repeats:
        predict(calls[0][:2])
        start = time.perf_counter()
        outputs[name] = [each for texts in calls for each in predict(texts)]
        seconds[name].append(time.perf_counter() - start)
    found = {}
    for name, own in seconds.items():
        ratios = [plain / each for plain, each in zip(next(iter(seconds.values())), own, strict=True)]
        rate = len(outputs[name]) / median(own)
        found[name] = f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}); {rate:.3g}/s", outputs[name]
    return found


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("exports", type=Path, nargs="+")
    parser.add_argument("--data", type=Path, required=True, help="The folder of the public data sets.")
    for name, default in (("repeats", 3), ("lines", 256), ("singles", 0)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    settings = json.loads((options.folder / "lit_text.json").read_text())
    texts, targets = _rows(options.data, generates := settings["task"] == "translation", options.lines)
    loader = "AutoModelForSeq2SeqLM" if generates else "AutoModelForSequenceClassification"
    sides: dict[str, Predict] = {"transformers": PlainPredictor(options.folder, loader, settings["prefix"]).predict}
    sides |= {folder.name: _exported(folder) for folder in options.exports}
    results = _race(sides, [texts], options.repeats)
    singles = [[text] for text in texts[:: len(texts) // options.singles]] if options.singles else []
    alone = _race(sides, singles, options.repeats) if singles else dict.fromkeys(sides, ("", []))
    print(f"{len(texts):,} texts, {torch.get_num_threads()} threads.\n")
    print("| Model | In batches | One at a time | Score | Same outputs |\n|---|---|---|---|---|")
    for name, (speed, outputs) in results.items():
        score = (
            sacrebleu.corpus_bleu(outputs, [targets]).score
            if generates
            else 100 * fmean(map(str.__eq__, outputs, targets))
        )
        same = sum(map(str.__eq__, outputs, results["transformers"][1]))
        print(f"| {name} | {speed} | {alone[name][0]} | {score:.2f} | {same:,} |")


if __name__ == "__main__":
    main()
