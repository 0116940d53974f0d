"""The public data sets as JSON Lines, and the draws of training rows from them."""

import csv
import json
import random
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks import encoder_data

Row = dict[str, Any]

_UNEVEN_COUNTS = (100, 70, 45, 30, 22, 15, 10, 8)


def _table(path: Path, **dialect: Any) -> list[list[str]]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file, **dialect))


def _banking(data: Path, split: str) -> list[Row]:
    return [{"text": text, "label": label} for text, label in encoder_data.read("classification", data, split)]


def _clinc(data: Path, split: str) -> list[Row]:
    splits = json.loads((data / "clinc150/data_small.json").read_bytes())
    return [{"text": text, "label": label} for text, label in splits[split]]


def _poems(data: Path, split: str) -> list[Row]:
    rows = _table(data / f"poem_sentiment/{split}.tsv", delimiter="\t", quoting=csv.QUOTE_NONE)
    return [{"text": text, "label": label} for _, text, label in rows]


def _nusax(data: Path, split: str) -> list[Row]:
    _, *rows = _table(data / f"nusax_sentiment/{split}.csv")
    return [{"text": text, "label": label} for _, text, label in rows]


def _sts(data: Path, split: str) -> list[Row]:
    rows = _table(data / f"stsb/stsb-en-{split}.csv")
    return [{"text": first, "text_pair": second, "score": float(score)} for first, second, score in rows]


def _emotions(data: Path, split: str) -> list[Row]:
    names = (data / "goemotions/labels.txt").read_text().split()
    rows = encoder_data.read("multi-label", data, split)
    return [{"text": text, "labels": [names[int(number)] for number in numbers]} for text, numbers in rows]


def _wnut(data: Path, split: str) -> list[Row]:
    return [{"tokens": words, "tags": tags} for words, tags in encoder_data.read("tagging", data, split)]


@dataclass(frozen=True)
class DataSet:
    """A data set, with the config that trains on it and the name of the score to compare."""

    read: Callable[[Path, str], list[Row]]
    config: str = "classification"
    score: str = "acc"
    flags: tuple[str, ...] = ()


SETS = {
    "banking77": DataSet(_banking),
    "clinc150": DataSet(_clinc),
    "poems": DataSet(_poems),
    "nusax": DataSet(_nusax),
    "stsb": DataSet(_sts, "regression", "pearson", flags=("--data.pair_column=text_pair",)),
    "goemotions": DataSet(_emotions, "multi-label", "f1"),
    "wnut17": DataSet(_wnut, "tagging", "f1"),
}


def _first_of_each_class(rows: list[Row], counts: Mapping[str, int]) -> list[Row]:
    taken = Counter[str]()
    chosen = []
    for row in rows:
        if taken[row["label"]] < counts.get(row["label"], 0):
            taken[row["label"]] += 1
            chosen.append(row)
    return chosen


def _published_split(data: Path, rows_per_class: str, labels: list[str]) -> list[Row]:
    folder = data / f"banking77_few_shot/train_{rows_per_class}"
    texts = (folder / "seq.in").read_text().splitlines()
    spelling = {label.lower(): label for label in labels}
    names = [spelling[name.lower()] for name in (folder / "label").read_text().splitlines()]
    return [{"text": text, "label": name} for text, name in zip(texts, names, strict=True)]


def draw(data: Path, name: str, size: str, seed: int) -> tuple[list[Row], list[Row]]:
    """Return training rows, and the test rows of their classes.

    Args:
        data: The folder of the public data sets.
        name: One of `SETS`.
        size: "all", a number of rows such as "200", or one of these:

            - "8-each": that many rows of every class.
            - "2-of-8": that many rows of each of eight classes.
            - "5-published": Banking77's published split with that many rows of every class.
            - "uneven": 300 rows of eight classes, from 100 down to 8 each.
        seed: Chooses the rows, and the eight classes.
    """
    generator = random.Random(seed)
    train = SETS[name].read(data, "train")
    test = SETS[name].read(data, "test")
    generator.shuffle(train)
    if size == "all":
        return train, test
    if size.isdecimal():
        return train[: int(size)], test

    class_sizes = Counter(row["label"] for row in train)
    labels = sorted(class_sizes)
    count, _, kind = size.partition("-")
    if kind == "published":
        return _published_split(data, count, labels), test
    if kind == "each":
        return _first_of_each_class(train, dict.fromkeys(labels, int(count))), test
    large_classes = [label for label in labels if class_sizes[label] >= max(_UNEVEN_COUNTS)]
    eight_classes = generator.sample(large_classes, 8)
    counts = _UNEVEN_COUNTS if size == "uneven" else [int(count)] * 8
    train = _first_of_each_class(train, dict(zip(eight_classes, counts, strict=True)))
    return train, [row for row in test if row["label"] in eight_classes]


def label_names(rows: list[Row]) -> set[str]:
    """Return the classes, labels or tags that occur in some rows."""
    names: set[str] = set()
    for row in rows:
        if "label" in row:
            names.add(row["label"])
        names.update(row.get("labels", []), row.get("tags", []))
    return names


def write(path: Path, rows: list[Row]) -> Path:
    """Write rows as JSON Lines."""
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path
