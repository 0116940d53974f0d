"""Extractive question answering with a published DistilBERT: its parity and speed, and what fine-tuning adds.

python -m benchmarks.extractive_qa xquad|covid --data FOLDER [--questions N] [--window 256] [--keep FOLDER]

`xquad` answers XQuAD's questions from their paragraphs, by `predict_texts` and by a plain `transformers` loop.
`covid` trains on 40 of the 60 shortest articles of COVID-QA, in windows and truncated, and tests on the other 20.
"""

import argparse
import json
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from transformers import AutoModelForQuestionAnswering, AutoTokenizer

from benchmarks.seeds import case_parser, seed_folders
from lit_models import ExtractiveQA
from lit_models.defaults.answer_spans import SQUAD_MODEL
from lit_models.handlers.answer_spans import USUAL_ANSWER_LENGTH
from lit_models.handlers.records import Record
from lit_models.metrics.answers import AnswerSpanScorer
from lit_models.metrics.uncertainty import intervals, paired_p_value
from lit_runner import main as lit_text

_BATCH_SIZE = 32
_CANDIDATES = 20
_ARTICLES = 60
_TEST_QUESTIONS_AN_ARTICLE = 8
_SCORER = AnswerSpanScorer()

Paragraph = dict[str, Any]


def _paragraphs(path: Path) -> list[Paragraph]:
    articles = json.loads(path.read_text(encoding="utf-8"))["data"]
    return [paragraph for article in articles for paragraph in article["paragraphs"]]


def _evenly_spaced(items: list[Any], count: int) -> list[Any]:
    count = min(count, len(items))
    return [items[number * len(items) // count] for number in range(count)]


def _passage_numbers(records: list[Record]) -> np.ndarray:
    return np.unique([record["pair"] for record in records], return_inverse=True)[1]


def _scores(records: list[Record]) -> str:
    """Return each score with its interval, for which the questions on one passage count as one."""
    numbers = _SCORER.numbers_of(records)
    ranges = intervals(_SCORER, numbers, _passage_numbers(records))
    totals = _SCORER.totals(numbers)
    return ", ".join(f"{name} {totals[name]:.4f} ({ranges[name][0]:.3f} to {ranges[name][1]:.3f})" for name in totals)


class ReferenceLoop:
    """Answers as the question-answering example of `transformers` does, in batches that are padded to their longest."""

    def __init__(self) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(SQUAD_MODEL)
        self._model = AutoModelForQuestionAnswering.from_pretrained(SQUAD_MODEL).eval()

    @torch.inference_mode()
    def __call__(self, rows: list[dict[str, str]]) -> list[str]:
        """Return the answer to each row."""
        windows = self._tokenizer(
            [row["question"] for row in rows],
            [row["context"] for row in rows],
            truncation="only_second",
            max_length=512,
            stride=128,
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
        )
        best = [(-np.inf, "")] * len(rows)
        for first in range(0, len(windows["input_ids"]), _BATCH_SIZE):
            ids = windows["input_ids"][first : first + _BATCH_SIZE]
            outputs = self._model(**self._tokenizer.pad({"input_ids": ids}, return_tensors="pt"))
            logits = zip(outputs.start_logits.numpy(), outputs.end_logits.numpy(), strict=True)
            for number, (starts, ends) in enumerate(logits, start=first):
                row = windows["overflow_to_sample_mapping"][number]
                in_passage = np.flatnonzero([side == 1 for side in windows.sequence_ids(number)])
                score, start, end = self._best_span(starts, ends, in_passage)
                offsets = windows["offset_mapping"][number]
                best[row] = max(best[row], (score, rows[row]["context"][offsets[start][0] : offsets[end][1]]))
        return [text for _, text in best]

    @staticmethod
    def _best_span(starts: np.ndarray, ends: np.ndarray, in_passage: np.ndarray) -> tuple[float, int, int]:
        likely_starts = in_passage[starts[in_passage].argsort()[-_CANDIDATES:]].tolist()
        likely_ends = in_passage[ends[in_passage].argsort()[-_CANDIDATES:]].tolist()
        spans = [
            (start, end) for start in likely_starts for end in likely_ends if 0 <= end - start < USUAL_ANSWER_LENGTH
        ]
        return max((float(starts[start] + ends[end]), start, end) for start, end in spans)


def xquad(scratch: Path, options: argparse.Namespace) -> str:
    """Both sides get the questions in the file's order. Their time includes tokenising, and not loading the model."""
    labelled: list[Record] = []
    for paragraph in _paragraphs(options.data / "xquad_en/xquad.en.json"):
        for question in paragraph["qas"]:
            answers = [answer["text"] for answer in question["answers"]]
            labelled.append({"input": question["question"], "pair": paragraph["context"], "targets": answers})
    labelled = labelled[: options.questions]  # The first ones, since a spread would give each batch more padding.
    rows = [{"question": record["input"], "context": record["pair"]} for record in labelled]
    module = ExtractiveQA(SQUAD_MODEL)

    def ours(rows: list[dict[str, str]]) -> list[str]:
        return [record["prediction"] for record in module.predict_texts(rows, batch_size=_BATCH_SIZE)]

    lines = []
    answers_by_side = []
    seconds = []
    for name, answer in (("reference", ReferenceLoop()), ("lit-text", ours)):
        answer(rows[:2])
        start = time.perf_counter()
        texts = answer(rows)
        seconds.append(time.perf_counter() - start)
        answers_by_side.append(texts)
        records = [cast(Record, record | {"prediction": text}) for record, text in zip(labelled, texts, strict=True)]
        lines.append(f"{name}: {_scores(records)}; {len(rows) / seconds[-1]:.1f} questions a second")
    same = sum(theirs == our for theirs, our in zip(*answers_by_side, strict=True))
    lines.append(f"{same:,} of {len(rows):,} answers are the same, at {seconds[0] / seconds[1]:.2f} times the speed")
    return "\n".join(lines)


def _write_squad(path: Path, paragraphs: list[Paragraph]) -> Path:
    path.write_text(json.dumps({"data": [{"paragraphs": [paragraph]} for paragraph in paragraphs]}))
    return path


def _run(command: str, folder: Path, settings: dict[str, Any]) -> list[Record]:
    """Run a command that ends with a test, and return its predictions."""
    settings = {"config": "extractive-qa", "run_dir": folder} | settings
    with (folder.parent / "output.log").open("a") as log, redirect_stdout(log):
        lit_text([command, *(f"--{name}={value}" for name, value in settings.items())])
    return list(map(json.loads, (folder / "test_predictions.jsonl").read_text(encoding="utf-8").splitlines()))


def covid(scratch: Path, options: argparse.Namespace) -> str:
    """Every third article by length is for the test. To save time there is one epoch, and no validation."""
    articles = _paragraphs(options.data / "covid_qa/200423_covidQA.json")
    articles = sorted(articles, key=lambda article: len(article["context"]))[:_ARTICLES]
    train = [article for number, article in enumerate(articles) if number % 3 != 1]
    test = [article | {"qas": _evenly_spaced(article["qas"], _TEST_QUESTIONS_AN_ARTICLE)} for article in articles[1::3]]
    testing = {"data.test": _write_squad(scratch / "test.json", test)}
    training = {
        "data.train": _write_squad(scratch / "train.json", train),
        "data.val_fraction": 0,
        "checkpoint.include_start": "false",
        "trainer.max_epochs": 1,
        "seed_everything": options.seed,
        "wandb.mode": "disabled",
    }
    readings: dict[str, dict[str, Any]] = {
        "windows": {"data.max_input_length": options.window},
        "truncated": {"data.long_inputs": "truncate"},  # It keeps all 512 tokens that the model can read.
    }
    records = {}
    for name, reading in readings.items():
        records[f"fine-tuned, {name}"] = _run("fit", scratch / name, reading | testing | training)
        # The start may give answers as long as those of the fine-tuned model, so that only the weights differ.
        length = json.loads((scratch / name / "model/lit_text.json").read_text())["max_answer_length"]
        start = {"model.pretrained": SQUAD_MODEL, "model.max_answer_length": length}
        records[f"start, {name}"] = _run("test", scratch / f"start-{name}", reading | testing | start)

    best = records["fine-tuned, windows"]
    sums = {name: _SCORER.sums(_SCORER.numbers_of(its_records)) for name, its_records in records.items()}
    lines = [f"{sum(len(article['qas']) for article in train)} questions to train on, and {len(best)} to test"]
    for name, its_records in records.items():
        p_value = paired_p_value(_SCORER, sums["fine-tuned, windows"], sums[name], _passage_numbers(best))
        lines.append(f"{name}: {_scores(its_records)}; against the first, p = {p_value:.4f}")
    return "\n".join(lines)


def main() -> None:
    """Print some lines for each seed."""
    cases = {"xquad": xquad, "covid": covid}
    parser = case_parser(__doc__, cases)
    parser.add_argument("--questions", type=int, help="For xquad, how many of its 1,190 questions to answer.")
    parser.add_argument("--window", type=int, default=256, help="For covid, the tokens of a window.")
    options = parser.parse_args()
    for scratch in seed_folders(options):
        print(f"Seed {options.seed}:\n{cases[options.case](scratch, options)}", flush=True)


if __name__ == "__main__":
    main()
