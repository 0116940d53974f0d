"""The encoder tasks as a user of Hugging Face's Trainer prepares them: rows, tokens, a model and a collator."""

import csv
from pathlib import Path
from typing import Any

import transformers as hf

Row = tuple[Any, Any]
_WNUT = {"train": "wnut17train.conll", "test": "emerging.test.annotated"}
TASKS = ("classification", "multi-label", "tagging", "bert-mlm")


def read(task: str, data: Path, split: str = "train") -> list[Row]:
    """Banking77's texts and classes, GoEmotions' texts and label numbers, or WNUT-17's words and tags."""
    if task == "classification":
        with (data / f"banking77/{split}.csv").open(newline="") as file:
            return [(row["text"], row["category"]) for row in csv.DictReader(file)]
    if task == "multi-label":
        with (data / f"goemotions/{split}.tsv").open(newline="") as file:
            return [(text, labels.split(",")) for text, labels, _ in csv.reader(file, delimiter="\t")]
    lines = (line.strip(" \t") for line in (data / "wnut17" / _WNUT[split]).read_text().split("\n"))
    sentences = ([line.split("\t") for line in each.split("\n") if line] for each in "\n".join(lines).split("\n\n"))
    return [([word for word, _ in each], [tag for _, tag in each]) for each in sentences if each]


def read_verses(data: Path) -> list[Row]:
    """Return the verses and classes of Poem Sentiment's training split."""
    lines = (data / "poem_sentiment/train.tsv").read_text().splitlines()
    return [(verse, f"class {label}") for _, verse, label in (line.split("\t") for line in lines)]


def label_names(rows: list[Row]) -> list[str]:
    """Sorted."""
    return sorted({name for _, target in rows for name in ([target] if isinstance(target, str) else target)})


def tokenized(task: str, rows: list[Row], names: list[str], tokenizer: Any, limit: int) -> list[dict[str, Any]]:
    """Of a word's tokens, the first has its tag."""
    examples = []
    for text, target in rows:
        tokens = tokenizer(text, truncation=True, max_length=limit, is_split_into_words=task == "tagging")
        labels: Any
        if task == "tagging":
            words = tokens.word_ids()
            pairs = zip([None, *words], words, strict=False)
            labels = [-100 if word in (None, before) else names.index(target[word]) for before, word in pairs]
        else:
            labels = [float(name in target) for name in names] if task == "multi-label" else names.index(target)
        examples.append(dict(tokens, labels=labels))
    return examples


def model_and_collator(task: str, name: str, labels: int, tokenizer: Any) -> tuple[Any, Any]:
    """With SDPA and dynamic padding."""
    loading: dict[str, Any] = {"attn_implementation": "sdpa", "use_kernels": False}
    if task == "bert-mlm":
        return hf.AutoModelForMaskedLM.from_pretrained(name, **loading), hf.DataCollatorForLanguageModeling(tokenizer)
    if task == "tagging":
        model = hf.AutoModelForTokenClassification.from_pretrained(name, num_labels=labels, **loading)
        return model, hf.DataCollatorForTokenClassification(tokenizer)
    loading["problem_type"] = "multi_label_classification" if task == "multi-label" else None
    model = hf.AutoModelForSequenceClassification.from_pretrained(name, num_labels=labels, **loading)
    return model, hf.DataCollatorWithPadding(tokenizer)
