"""Measures what mixing costs: a part's score beside another task, UL2's speed, and the padding of both.

python -m benchmarks.mixtures --data $DATA scores ul2 padding
"""

import argparse
import json
import random
import tempfile
import time
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from benchmarks.workloads import T5
from datamodules import MixtureDataModule, SpanCorruptionDataModule
from datamodules.batch import Batch
from datamodules.batching.pack import pack
from lit_models import T5MLM
from lit_runner import main as lit_text

_TRAINING_ROWS = 1280
_TEST_ROWS = 400
_TIMED_STEPS = 12
_CLASSES = {"qna": "QnADataModule", "translation": "TranslationDataModule"}


def _write_parts(data: Path, work: Path) -> dict[str, dict[str, str]]:
    """Write the rows of both tasks, and return each one's options. No English sentence is on both sides."""
    lines = (data / "tatoeba_en_ro/ron.txt").read_text().splitlines()
    pairs = list({line.split("\t")[0]: line.split("\t")[1] for line in lines}.items())
    random.Random(0).shuffle(pairs)
    sentences = [{"en": english, "ro": romanian} for english, romanian in pairs]
    rows = {("translation", "train"): sentences[:_TRAINING_ROWS], ("translation", "test"): sentences[-_TEST_ROWS:]}
    for split, name, size in (("train", "trainmodel", _TRAINING_ROWS), ("test", "test", _TEST_ROWS)):
        questions = json.loads((data / f"webquestions/{name}.json").read_text())[:size]
        rows["qna", split] = [{"question": row["qText"], "answers": row["answers"]} for row in questions]
    options: dict[str, dict[str, str]] = {"qna": {"prefix": "trivia: "}, "translation": {}}
    for (task, split), of_split in rows.items():
        path = work / f"{task}-{split}.json"
        path.write_text(json.dumps(of_split))
        options[task][split] = str(path)
    return options


def _test_verdict(config: str, options: dict[str, Any], folder: Path) -> dict[str, Any]:
    shared = {"run_dir": folder, "model.lr": 3e-4, "model.max_new_tokens": 32, "trainer.max_epochs": 1}
    shared |= {"data.val_fraction": 0, "data.eval_batch_size": 64, "wandb.mode": "disabled"}
    shared |= {"checkpoint.include_start": False, "trainer.precision": "32-true"}
    lit_text(["fit", f"--config=plain/{config}", *(f"--{name}={value}" for name, value in (shared | options).items())])
    verdict = json.loads((folder / "run.json").read_text())["verdicts"]["test"]
    return {name: [verdict["scores"][name], *interval] for name, interval in verdict["intervals"].items()}


def scores(data: Path, work: Path) -> dict[str, Any]:
    """Train on each task alone, and on both. All runs have as many steps, and as many examples of a task in each."""
    options = _write_parts(data, work)
    results = {}
    for task, of_task in options.items():
        flags = {f"data.{name}": json.dumps(value) if name == "prefix" else value for name, value in of_task.items()}
        results[task] = _test_verdict(task, flags | {"model.pretrained": T5, "data.global_batch_size": 32}, work / task)
    parts = {task: {"class_path": _CLASSES[task], **of_task} for task, of_task in options.items()}
    flags = {"data.parts": json.dumps(parts), "data.global_batch_size": "64"}
    return results | {"mixture": _test_verdict("mixture", flags, work / "mixture")}


def _corpus(data: Path, objective: Any, module: T5MLM) -> SpanCorruptionDataModule:
    corpus = SpanCorruptionDataModule(
        train=str(data / "wikitext2_raw/wiki.test.raw"), objective=objective, val_fraction=0, global_batch_size=8
    )
    corpus.prepare(module, "fit")
    return corpus


def _sorted_by_shape(batches: list[Batch], pad_id: int) -> list[Batch]:
    """Regroup the examples so that each batch has like ones. No run does that: a step would have one denoiser."""
    examples = [example for batch in batches for example in batch.examples]
    examples.sort(key=lambda example: len(example.input_ids))
    size = len(batches[0].examples)
    return [pack(examples[start : start + size], pad_id) for start in range(0, len(examples), size)]


def ul2(data: Path, work: Path) -> dict[str, dict[str, float]]:
    """Return the tokens a second of t5-small's forward and backward passes, and the padding. The cases take turns."""
    module = T5MLM(T5).train()
    cases = {}
    for name in ("random_spans", "ul2"):
        cases[name] = list(islice(_corpus(data, name, module).train_dataloader(), _TIMED_STEPS))
    cases["ul2, sorted"] = _sorted_by_shape(cases["ul2"], module.tokenizer.pad_token_id)
    module.configure_model()
    module.training_loss(cases["ul2"][0]).backward()  # The first step warms up.
    seconds = dict.fromkeys(cases, 0.0)
    for step in range(_TIMED_STEPS):
        for name, batches in cases.items():
            start = time.perf_counter()
            module.training_loss(batches[step]).backward()
            seconds[name] += time.perf_counter() - start
    return {
        name: {"tokens a second": sum(batch.tokens for batch in batches) / seconds[name], "padding": _padding(batches)}
        for name, batches in cases.items()
    }


def _padding(batches: list[Batch]) -> float:
    return 1 - sum(batch.tokens for batch in batches) / sum(batch.slots for batch in batches)


def padding(data: Path, work: Path) -> dict[str, float]:
    """Return the share of padding in an epoch: of UL2, and of WebQuestions among chunks of WikiText-2."""
    module = T5MLM(T5)
    parts = {
        "questions": {"class_path": "QnADataModule", "train": str(data / "webquestions/trainmodel.json")},
        "text": {"class_path": "SpanCorruptionDataModule", "train": str(data / "wikitext2_raw/wiki.test.raw")},
    }
    shares: dict[str, float] = {}
    for size in (8, 32):
        corpus = _corpus(data, "ul2", module)
        corpus.global_batch_size = size
        mixture = MixtureDataModule(parts, val_fraction=0, global_batch_size=size, tokenizer=module.tokenizer)
        mixture.load("fit")
        shares[f"ul2, batches of {size}"] = _padding(list(corpus.train_dataloader()))
        shares[f"mixture, batches of {size}"] = _padding(list(mixture.train_dataloader()))
    return shares


def main() -> None:
    """Print the result of each measurement as a line of JSON."""
    measurements = {function.__name__: function for function in (scores, ul2, padding)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="The folder of the public data sets.")
    parser.add_argument("names", nargs="+", choices=list(measurements))
    options = parser.parse_args()
    torch.manual_seed(0)
    for name in options.names:
        with tempfile.TemporaryDirectory() as work:
            print(json.dumps({name: measurements[name](options.data, Path(work))}), flush=True)


if __name__ == "__main__":
    main()
