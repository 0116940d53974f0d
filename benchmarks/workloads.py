"""The work that lit-text and Hugging Face's Trainer are both given."""

import csv
import json
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import transformers

T5, BERT = "google-t5/t5-small", "google-bert/bert-base-uncased"
TRANSLATION_PREFIX = "translate English to Romanian: "


@dataclass(frozen=True)
class Workload:
    """A task of lit-text, with the size of one pass.

    Attributes:
        steps: Batches in a pass over the sample.
        grouped: Whether grouping by length is a choice for the Trainer.
    """

    task: str
    model: str
    batch_size: int
    steps: int
    max_length: int = 256
    grouped: bool = True
    generates: bool = False


ON_CPU = {
    "qna": Workload("qna", T5, 32, 10),
    "classification": Workload("classification", BERT, 32, 8),
    "translation": Workload("translation", T5, 16, 6),
    "pretraining": Workload("mlm", T5, 4, 3, 512, grouped=False),
    "generation": Workload("translation", T5, 16, 6, grouped=False, generates=True),
}
ON_GPU = {
    "qna": Workload("qna", T5, 32, 80),
    "classification": Workload("classification", BERT, 32, 200),
    "translation": Workload("translation", T5, 16, 100),
    "pretraining": Workload("mlm", "google-t5/t5-base", 16, 30, 512, grouped=False),
    "generation": Workload("translation", T5, 16, 20, grouped=False, generates=True),
}


def _rows(task: str, data: Path) -> list[tuple[str, str]]:
    if task == "qna":
        questions = json.loads((data / "webquestions/trainmodel.json").read_text())
        return [(row["qText"], row["answers"][0]) for row in questions]
    if task == "classification":
        with (data / "banking77/train.csv").open(newline="") as file:
            return [(row["text"], row["category"]) for row in csv.DictReader(file)]
    sides = [next((data / "ntrex_en_ro").glob(pattern)).read_text().splitlines() for pattern in ("*eng*", "*ron*")]
    return list(zip(*sides, strict=True))


def write_sample(workload: Workload, data: Path, path: Path) -> None:
    """A random sample of whole batches, as JSON Lines. For pretraining it is one text, which is cut to length later."""
    if workload.task == "mlm":
        text = (data / "wikitext2_raw/wiki.test.raw").read_text()
        rows = [{"text": " ".join(text.split()[: 450 * workload.batch_size * (workload.steps + 1)])}]
    else:
        chosen = random.Random(0).sample(_rows(workload.task, data), workload.batch_size * workload.steps)
        rows = [{"input": text, "target": target} for text, target in chosen]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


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
