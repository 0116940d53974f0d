"""The work that lit-text and Hugging Face's Trainer are both given."""

import csv
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from transformers.trainer_pt_utils import get_length_grouped_indices

from benchmarks.contestants import Workload
from datamodules import SpanCorruptionDataModule

T5, BERT = "google-t5/t5-small", "google-bert/bert-base-uncased"
_TRANSLATION_PREFIX = "translate English to Romanian: "


# With so many batches, a sample has within about 2% of the slots per token that the Trainer has in an epoch.
ON_CPU = {
    "qna": Workload("qna", T5, 32, 10, grouped_steps=10),
    "classification": Workload("classification", BERT, 32, 10, grouped_steps=24),
    "translation": Workload("translation", T5, 16, 6, grouped_steps=6),
    "pretraining": Workload("mlm", T5, 4, 4, max_length=512),
    "generation": Workload("translation", T5, 16, 6, grouped_steps=6, generates=True),
}
ON_GPU = {
    "qna": Workload("qna", T5, 32, 80, grouped_steps=80),
    "classification": Workload("classification", BERT, 32, 200, grouped_steps=200),
    "translation": Workload("translation", T5, 16, 100, grouped_steps=100),
    "pretraining": Workload("mlm", "google-t5/t5-base", 16, 30, max_length=512),
    "generation": Workload("translation", T5, 16, 20, grouped_steps=20, generates=True),
}


def _rows(task: str, data: Path) -> list[tuple[str, str]]:
    if task == "qna":
        questions = json.loads((data / "webquestions/trainmodel.json").read_text())
        return [(row["qText"], row["answers"][0]) for row in questions]
    if task == "classification":
        with (data / "banking77/train.csv").open(newline="") as file:
            return [(row["text"], row["category"]) for row in csv.DictReader(file)]
    sides = [
        (data / f"ntrex_en_ro/newstest2019-{side}.txt").read_text().splitlines() for side in ("src.eng", "ref.ron")
    ]
    return list(zip(*sides, strict=True))


def _tokenized(rows: list[tuple[str, str]], workload: Workload, tokenizer: Any) -> list[dict[str, Any]]:
    cut, names = {"truncation": True, "max_length": workload.max_length}, sorted({target for _, target in rows})
    if workload.task == "classification":
        return [dict(tokenizer(text, **cut), labels=names.index(target)) for text, target in rows]
    prefix = _TRANSLATION_PREFIX if workload.task == "translation" else ""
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


def _corrupted(workload: Workload, sample: Path, tokenizer: Any) -> list[dict[str, Any]]:
    """The Trainer has no span corruption, so it is handed lit-text's examples, made beforehand."""
    data = SpanCorruptionDataModule(
        train=str(sample),
        val_fraction=0,
        max_input_length=workload.max_length,
        tokenizer=tokenizer,
        cache_dir=str(sample.parent),
    )
    data.load("fit")
    examples: list[Any] = [example for batch in data.train_dataloader() for example in batch.examples]
    encoded = [{"input_ids": each.input_ids.tolist(), "labels": each.target_ids.tolist()} for each in examples]
    return encoded[: workload.batch_size * workload.steps]


def write_sample(workload: Workload, data: Path, path: Path, grouped: bool) -> None:
    """Whole batches: as text at `path` for lit-text, and as tokens in `tokens.json` beside it for the Trainer."""
    tokenizer, size = transformers.AutoTokenizer.from_pretrained(workload.model), workload.batch_size * workload.steps
    if workload.task == "mlm":
        words = (data / "wikitext2_raw/wiki.test.raw").read_text().split()
        path.write_text(json.dumps({"text": " ".join(words[: 520 * size])}) + "\n")
        examples = _corrupted(workload, path, tokenizer)
    else:
        rows = _rows(workload.task, data)
        lengths = [[len(each["input_ids"]), np.size(each["labels"])] for each in _tokenized(rows, workload, tokenizer)]
        rows = [rows[index] for index in typical_batches(np.array(lengths), workload, grouped).flatten()]
        path.write_text("".join(json.dumps({"input": text, "target": target}) + "\n" for text, target in rows))
        examples = _tokenized(rows, workload, tokenizer)
    path.with_name("tokens.json").write_text(json.dumps(examples))


def build_from_config(workload: Workload, data: Path, folder: Path) -> str:
    """For a machine with no hub: a model of the published size with random weights, and a tokenizer from the data."""
    texts = [text for task in ("qna", "classification", "translation") for row in _rows(task, data) for text in row]
    texts += (data / "wikitext2_raw/wiki.test.raw").read_text().splitlines()
    parts: tuple[Any, Any]
    if workload.task == "classification":
        tokenizer = transformers.BertTokenizer().train_new_from_iterator(texts, 30_522, show_progress=False)
        parts = transformers.BertModel(transformers.BertConfig()), tokenizer
    else:
        sizes = {"d_model": 768, "d_ff": 3072, "num_layers": 12, "num_heads": 12} if "base" in workload.model else {}
        config = transformers.T5Config(decoder_start_token_id=0, **sizes)
        tokenizer = transformers.T5Tokenizer().train_new_from_iterator(texts, 32_000, show_progress=False)
        parts = transformers.T5ForConditionalGeneration(config), tokenizer
    for part in parts:
        part.save_pretrained(folder)
    return str(folder)
