"""Whether reasons are faithful, what they cost, and whether an entity's probability tells right from wrong.

python -m benchmarks.reasons removal|planted|entities --data FOLDER [--texts 400] [--keep FOLDER]

Each case trains MiniLM. With `--keep`, a run that is in that folder already is used again.
"""

import argparse
import csv
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

import lit_runner
from benchmarks import encoder_data
from benchmarks.workloads import MINILM
from datamodules.encoding.words import WordSplitting
from lit_models.handlers.base import softmax
from lit_runner.deploy.folders import Model
from lit_runner.report.analysis import analyse
from lit_runner.report.runs import read_run

_REMOVED = 3
_RANDOM_DRAWS = 20
_PLANTED = {"a": ("walnut", "violin"), "b": ("glacier", "pepper"), "c": ("lantern", "otter")}

Span = tuple[int, int]


def _fit(config: str, run_dir: Path, options: dict[str, Any]) -> Model:
    options = {"model.pretrained": MINILM, "folds": 0, "wandb.mode": "disabled", "run_dir": run_dir} | options
    with (run_dir.parent / "output.log").open("a") as log, redirect_stdout(log):
        lit_runner.fit(config, options)
    return lit_runner.load(run_dir)


def _texts(data: Path, split: str, count: int, random: np.random.Generator) -> list[str]:
    texts = [text for text, _ in encoder_data.read("classification", data, split)]
    return [texts[index] for index in random.permutation(len(texts))[:count]]


def _explained(model: Model, texts: list[str]) -> tuple[list[Any], str]:
    """Return the records with their evidence, and what that has cost."""
    start = time.process_time()
    model.predict(texts)
    plain = time.process_time() - start
    records = model.predict(texts, explain=True)
    explained = time.process_time() - start - plain
    return records, f"{explained / len(texts):.2f} s a text, or {explained / plain:.0f} times a prediction"


def _without(text: str, spans: list[Span]) -> str:
    for start, end in sorted(spans, reverse=True):
        text = f"{text[:start]} {text[end:]}"
    return text


def _probabilities(model: Model, record: Any, removals: list[list[Span]]) -> np.ndarray:
    """Return the probability of a record's class, without each set of words in turn."""
    results = model.predictor.run([(_without(record["input"], spans), None) for spans in removals])
    class_id = model.predictor.handler.label_names.index(record["prediction"])
    return softmax([result.output for result in results])[:, class_id]


def removal(scratch: Path, options: argparse.Namespace) -> None:
    """Remove the top three words of Banking77's test texts, and three at random. A punctuation mark is never drawn."""
    training = {"data.train": options.data / "banking77/train.csv", "trainer.max_epochs": 2}
    model = _fit("classification", scratch / "banking77", training)
    random = np.random.default_rng(0)
    records, cost = _explained(model, _texts(options.data, "test", options.texts, random))
    falls = []
    for record in records:
        text = record["input"]
        words = [(start, end) for start, end in WordSplitting().split(text) if text[end - 1].isalnum()]
        top = [(word["start"], word["end"]) for word in record["evidence"][:_REMOVED]]
        drawn = [[words[index] for index in random.permutation(len(words))[:_REMOVED]] for _ in range(_RANDOM_DRAWS)]
        without_top, *without_drawn = _probabilities(model, record, [top, *drawn])
        falls.append([record["probability"] - without_top, record["probability"] - np.mean(without_drawn)])
    top_fall, random_fall = np.mean(falls, axis=0)
    resampled = random.choice(falls, (2000, len(falls))).mean(axis=1)
    low, high = np.quantile(resampled[:, 0] / resampled[:, 1], [0.025, 0.975])
    print(
        f"From {np.mean([record['probability'] for record in records]):.3f}, the probability falls by {top_fall:.3f} "
        f"and by {random_fall:.3f}: {top_fall / random_fall:.2f} times ({low:.2f} to {high:.2f}). {cost}."
    )


def _plant(text: str, random: np.random.Generator) -> tuple[str, str, int]:
    """Put a word of a random class between two words of a text. Return the text, the class and the word's place."""
    label = str(random.choice(list(_PLANTED)))
    words = text.split()
    position = random.integers(len(words) + 1)
    start = sum(len(word) + 1 for word in words[:position])
    return " ".join([*words[:position], random.choice(_PLANTED[label]), *words[position:]]), label, start


def planted(scratch: Path, options: argparse.Namespace) -> None:
    """Train on Banking77's texts with a planted word that alone decides the class. Look for it in longer texts too."""
    random = np.random.default_rng(0)
    rows = [_plant(text, random)[:2] for text in _texts(options.data, "train", 600, random)]
    with (scratch / "planted.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    training = {"data.train": scratch / "planted.csv", "data.max_input_length": 64, "trainer.max_epochs": 3}
    model = _fit("classification", scratch / "planted", training)
    for joined, count in ((1, options.texts // 2), (3, options.texts // 8), (40, options.texts // 20)):
        texts = _texts(options.data, "test", joined * count, random)
        cases = [_plant(" ".join(texts[start : start + joined]), random) for start in range(0, len(texts), joined)]
        records, cost = _explained(model, [text for text, _, _ in cases])
        right = 0
        found = 0
        for record, (_, label, start) in zip(records, cases, strict=True):
            right += record["prediction"] == label
            found += [word["start"] for word in record["evidence"][:1]] == [start]
        words = np.mean([len(text.split()) for text, _, _ in cases])
        print(f"Of {len(cases)} texts of {words:.0f} words, {right} are right, and {found} have it on top. {cost}.")


def entities(scratch: Path, options: argparse.Namespace) -> None:
    """Print the report's table of thresholds for WNUT-17's test set."""
    files = {"train": "wnut17train.conll", "val": "emerging.dev.conll", "test": "emerging.test.annotated"}
    training = {f"data.{split}": options.data / "wnut17" / name for split, name in files.items()}
    _fit("tagging", scratch / "wnut17", training | {"trainer.max_epochs": 2})
    calibration = analyse(read_run(str(scratch / "wnut17")).evaluations[0]).calibration
    assert calibration is not None
    for row in (calibration.thresholds.columns, *calibration.thresholds.rows):
        print(" | ".join(row))
    print(f"The calibration error is {calibration.error:.3f}.")


def main() -> None:
    """Run one case."""
    cases = {"removal": removal, "planted": planted, "entities": entities}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=list(cases))
    parser.add_argument("--data", type=Path, required=True, help="The folder of the public data sets.")
    parser.add_argument("--texts", type=int, default=400, help="How many test texts to explain.")
    parser.add_argument("--keep", type=Path, help="A folder for the runs. Without it they are deleted.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = options.keep or Path(temporary)
        scratch.mkdir(parents=True, exist_ok=True)
        cases[options.case](scratch, options)


if __name__ == "__main__":
    main()
