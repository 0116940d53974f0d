"""The work that lit-text and Hugging Face's Trainer are both given."""

import json
import random
import textwrap
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from transformers.trainer_pt_utils import get_length_grouped_indices

from benchmarks import encoder_data, synthetic
from benchmarks.contestants import Workload, mixture_parts
from datamodules import MaskedTextDataModule, MixtureDataModule, SpanCorruptionDataModule, TextDataModule
from datamodules.encoding.inputs import encode_texts

T5, BERT = "google-t5/t5-small", "google-bert/bert-base-uncased"
DISTILBERT, MINILM = "distilbert/distilbert-base-uncased", "sentence-transformers/all-MiniLM-L6-v2"
MODERNBERT = "answerdotai/ModernBERT-base"
_PREFIXES = {"translation": "translate English to Romanian: ", "summarization": "summarize: "}


# With so many batches, a sample has within about 2% of the slots per token that the Trainer has in an epoch.
ON_CPU = {
    "qna": Workload("qna", T5, 32, 10, grouped_steps=10),
    "classification": Workload("classification", BERT, 32, 10, grouped_steps=24),
    "verses": Workload("classification", BERT, 32, 10, grouped_steps=10, verses=True),
    "translation": Workload("translation", T5, 16, 6, grouped_steps=6),
    "pretraining": Workload("mlm", T5, 4, 4, max_length=512),
    "generation": Workload("translation", T5, 16, 6, grouped_steps=6, generates=True),
    "summarization": Workload("summarization", T5, 8, 5, max_length=512),
    "multi-label": Workload("multi-label", MINILM, 32, 30, grouped_steps=30),
    "tagging": Workload("tagging", DISTILBERT, 16, 12, grouped_steps=12),
    "masked-lm": Workload("bert-mlm", DISTILBERT, 4, 4, max_length=512),
    "modernbert": Workload("classification", MODERNBERT, 32, 8),
    "mixture": Workload("mixture", T5, 8, 8, grouped_steps=8, max_length=512),
    "windows": Workload("classification", DISTILBERT, 2, 4, max_length=512, windows=4),
}
ON_CPU |= {
    f"host-{name}": Workload(name, model, 32, 60, narrow=True, compiles=True)
    for name, model in (("qna", T5), ("classification", BERT))
}
NEED_DATA_AND_HUB = (
    "verses", "summarization", "multi-label", "tagging", "masked-lm", "modernbert", "mixture", "windows",
)  # fmt: skip
ON_GPU = {
    "qna": Workload("qna", T5, 32, 80, grouped_steps=80, compiles=True),
    "classification": Workload("classification", BERT, 32, 200, grouped_steps=200, compiles=True),
    "translation": Workload("translation", T5, 16, 100, grouped_steps=100),
    "long-classification": Workload("classification", BERT, 128, 20, 20, max_length=512, long=True),
    "long-translation": Workload("translation", T5, 64, 20, 20, max_length=512, long=True),
    "pretraining": Workload("mlm", "google-t5/t5-base", 16, 30, max_length=512),
    "generation": Workload("translation", T5, 16, 20, grouped_steps=20, generates=True),
}


def rehearsal(workload: Workload) -> Workload:
    """A GPU's workload, shrunk so that a CPU can show that it runs. Its figures say nothing about a GPU."""
    return replace(workload, batch_size=8, steps=2, grouped_steps=min(2, workload.grouped_steps), narrow=True, layers=2)


def _corpus(data: Path | None, words: int) -> str:
    if data is None:
        return synthetic.corpus(words)
    return " ".join((data / "wikitext2_raw/wiki.test.raw").read_text().split()[:words])


def _rows(workload: Workload, data: Path | None) -> list[tuple[str, str]]:
    task = workload.task
    if data is None or workload.long:
        return synthetic.rows(task, workload.long)
    if workload.verses:
        return encoder_data.read_verses(data)
    if task == "qna":
        questions = json.loads((data / "webquestions/trainmodel.json").read_text())
        return [(row["qText"], row["answers"][0]) for row in questions]
    if task == "summarization":
        papers = map(json.loads, (data / "scitldr/train.jsonl").read_text().strip().split("\n"))
        return [(" ".join(paper["source"]), paper["target"][0]) for paper in papers]
    if task in encoder_data.TASKS:
        return encoder_data.read(task, data)
    sides = [
        (data / f"ntrex_en_ro/newstest2019-{side}.txt").read_text().splitlines() for side in ("src.eng", "ref.ron")
    ]
    return list(zip(*sides, strict=True))


def _tokenized(rows: list[tuple[str, str]], workload: Workload, tokenizer: Any) -> list[dict[str, Any]]:
    if workload.task in encoder_data.TASKS:
        return encoder_data.tokenized(
            workload.task, rows, encoder_data.label_names(rows), tokenizer, workload.max_length
        )
    cut = {"truncation": True, "max_length": workload.max_length}
    prefix = _PREFIXES.get(workload.task, "")
    return [dict(tokenizer(prefix + text, text_target=target, **cut)) for text, target in rows]


def typical_batches(lengths: np.ndarray, workload: Workload, grouped: bool) -> np.ndarray:
    """Of the Trainer's batches of a whole epoch, some taken evenly from the smallest to the largest when padded.

    A few random ones could have far more or less padding than the epoch. And within a small sample,
    the Trainer would group only a batch or two together. `lengths` is `[examples, 2]`.
    """
    size, generator = workload.batch_size, torch.Generator().manual_seed(0)
    order = torch.randperm(len(lengths), generator=generator).tolist()
    if grouped:
        order = get_length_grouped_indices(lengths[:, 0].tolist(), size, generator=generator)
    batches = np.array(order[: len(order) // size * size]).reshape(-1, size)
    ranked = batches[lengths[batches].max(axis=1).sum(axis=1).argsort(kind="stable")]
    ranks = ((np.arange(workload.steps) + 0.5) * len(batches) / workload.steps).astype(int)
    return ranked[np.random.default_rng(0).permutation(ranks)]


def _for_the_trainer(data: TextDataModule) -> list[dict[str, Any]]:
    """Return an epoch of examples that have targets, in the form that the Trainer takes."""
    data.load("fit")
    rows = []
    for batch in data.train_dataloader():
        for example in batch.examples:
            assert example.target_ids is not None
            rows.append({"input_ids": example.input_ids.tolist(), "labels": example.target_ids.tolist()})
    return rows


def _corrupted(workload: Workload, sample: Path, tokenizer: Any) -> list[dict[str, Any]]:
    """The Trainer has no span corruption, so it is handed lit-text's examples, made beforehand."""
    data = SpanCorruptionDataModule(
        train=str(sample),
        val_fraction=0,
        max_input_length=workload.max_length,
        tokenizer=tokenizer,
        cache_dir=str(sample.parent),
    )
    return _for_the_trainer(data)[: workload.batch_size * workload.steps]


def _mixed(workload: Workload, data: Path | None, sample: Path, tokenizer: Any, grouped: bool) -> list[dict[str, Any]]:
    """Write questions, and text for one chunk in each batch. Return lit-text's examples of them, for the Trainer."""
    questions = _rows(replace(workload, task="qna"), data)[: (workload.batch_size - 1) * workload.steps]
    sample.write_text("".join(json.dumps({"input": text, "target": target}) + "\n" for text, target in questions))
    raw_length = 568  # This many tokens make an input of 512.
    ids = tokenizer(_corpus(data, raw_length * workload.steps))["input_ids"][: raw_length * workload.steps]
    sample.with_name("text.jsonl").write_text(json.dumps({"input_ids": ids}) + "\n")
    parts = mixture_parts(sample)
    mixture = MixtureDataModule(parts, val_fraction=0, tokenizer=tokenizer, cache_dir=str(sample.parent))
    examples = _for_the_trainer(mixture)
    if grouped:
        examples.sort(key=lambda example: -len(example["input_ids"]))
    else:
        random.Random(0).shuffle(examples)
    return examples


def _windows(workload: Workload, data: Path | None, sample: Path, tokenizer: Any) -> list[dict[str, Any]]:
    """Write documents whose last windows have evenly spaced lengths. Return all their windows, for the Trainer."""
    count = workload.batch_size * workload.steps
    words = _corpus(data, 2 * count * workload.windows * workload.max_length).split()
    rows = []
    examples = []
    for number, start in enumerate(range(0, len(words), len(words) // count)[:count]):
        ends = range(start + 1, start + len(words) // count, 10)
        texts = [(" ".join(words[start:end]), None) for end in ends]
        inputs = encode_texts(tokenizer, texts, workload.max_length, prefix="", as_text=(), windowing="overlapping")
        fitting = [encoded for encoded in inputs if len(encoded.windows) == workload.windows]
        document = fitting[int((number + 0.5) / count * len(fitting))]
        rows.append({"input": document.text, "target": "ab"[number % 2]})
        examples += [{"input_ids": window.ids, "labels": number % 2} for window in document.windows]
    sample.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return examples


def passages(path: Path, tokenizer: Any, limit: int, cache: Path) -> list[dict[str, Any]]:
    """Those that lit-text cuts a text into, without masks: the Trainer's collator makes its own."""
    data = MaskedTextDataModule(
        train=str(path), val_fraction=0, max_input_length=limit, tokenizer=tokenizer, cache_dir=str(cache)
    )
    data.load("fit")
    examples: list[Any] = [example for batch in data.train_dataloader() for example in batch.examples]
    return [{"input_ids": np.where(e.token_labels < 0, e.input_ids, e.token_labels).tolist()} for e in examples]


def write_sample(workload: Workload, data: Path | None, path: Path, grouped: bool) -> None:
    """Whole batches: as text at `path` for lit-text, and as tokens in `tokens.json` beside it for the Trainer."""
    tokenizer, size = transformers.AutoTokenizer.from_pretrained(workload.model), workload.batch_size * workload.steps
    if workload.task == "mlm":
        path.write_text(json.dumps({"text": _corpus(data, (580 if data is None else 520) * size)}) + "\n")
        examples = _corrupted(workload, path, tokenizer)
    elif workload.task == "mixture":
        examples = _mixed(workload, data, path, tokenizer, grouped)
    elif workload.windows > 1:
        examples = _windows(workload, data, path, tokenizer)
    elif workload.task == "bert-mlm":  # One document, so that neither side pads.
        path.write_text(json.dumps({"text": _corpus(data, 520 * size)}) + "\n")
        examples = passages(path, tokenizer, workload.max_length, path.parent)[:size]
    else:
        rows = _rows(workload, data)
        lengths = [[len(each["input_ids"]), np.size(each["labels"])] for each in _tokenized(rows, workload, tokenizer)]
        rows = [rows[index] for index in typical_batches(np.array(lengths), workload, grouped).flatten()]
        path.write_text("".join(json.dumps({"input": text, "target": target}) + "\n" for text, target in rows))
        examples = _tokenized(rows, workload, tokenizer)
    path.with_name("tokens.json").write_text(json.dumps(examples))


def tokenizer_texts(workload: Workload, data: Path | None) -> list[str]:
    """What the tokenizer of a model with random weights is trained on."""
    if workload.task == "mlm":
        return textwrap.wrap(_corpus(data, 200_000), 1000)
    return [text for row in _rows(workload, data) for text in row]
