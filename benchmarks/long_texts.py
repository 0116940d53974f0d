"""Measures what windows gain on long texts, against truncation.

python -m benchmarks.long_texts --data $DATA --keep FOLDER passages passages_512 hidden summaries
"""

import argparse
import json
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats
from transformers import AutoTokenizer

from benchmarks import encoder_data
from benchmarks.growth import write_rows
from benchmarks.workloads import MINILM, T5
from lit_models.metrics.answers import exact_match
from lit_models.metrics.rouge import rouge_scores
from lit_models.metrics.scorer import references
from lit_models.metrics.uncertainty import share_interval
from lit_runner import main as lit_text

_PLACES = ("first", "middle", "last")
_QUESTIONS = 200
_CLASSES = 4
_TRAINING_DOCUMENTS = 100
_VALIDATION_DOCUMENTS = 20
_TEST_DOCUMENTS = 160
_FILLER_TOKENS = 1500
_ARTICLES = 30


def _run(command: str, config: str | Path, options: dict[str, Any]) -> None:
    flags = [f"--{name}={value}" for name, value in options.items()]
    lit_text([command, f"--config={config}", "--wandb.mode=disabled", "--trainer.precision=32-true", *flags])


def _predict(config: str | Path, options: dict[str, Any], output: Path) -> list[Any]:
    _run("predict", config, options | {"output": output})
    return [json.loads(line) for line in output.read_text().splitlines()]


def _share(hits: Sequence[bool]) -> list[float]:
    """Return the share of hits, with the ends of its 95% interval."""
    return [round(value, 3) for value in (sum(hits) / len(hits), *share_interval(sum(hits), len(hits)))]


def _article_with(paragraph: str, paragraphs: list[str], place: str) -> str:
    others = [other for other in paragraphs if other != paragraph]
    position = {"first": 0, "middle": len(others) // 2, "last": len(others)}[place]
    return "\n\n".join([*others[:position], paragraph, *others[position:]])


def _xquad_rows(data: Path, place: str | None) -> list[dict[str, Any]]:
    """Return evenly spaced questions, each with its paragraph, or with its article and the paragraph at `place`."""
    rows = []
    for article in json.loads((data / "xquad_en/xquad.en.json").read_text())["data"]:
        paragraphs = [paragraph["context"] for paragraph in article["paragraphs"]]
        for paragraph in article["paragraphs"]:
            context = paragraph["context"] if place is None else _article_with(paragraph["context"], paragraphs, place)
            for question in paragraph["qas"]:
                answers = [answer["text"] for answer in question["answers"]]
                rows.append({"question": question["question"], "context": context, "answers": answers})
    return [rows[number * len(rows) // _QUESTIONS] for number in range(_QUESTIONS)]


def passages(data: Path, keep: Path, limit: int | None = None) -> dict[str, Any]:
    """Return the exact match of the published t5-small on XQuAD, with its interval."""
    cases = [(None, "windows"), *((place, "windows") for place in reversed(_PLACES)), ("last", "truncate")]
    results = {}
    for place, long_inputs in cases:
        name = f"{place or 'paragraph'}-{long_inputs}"
        source = write_rows(str(keep / f"xquad-{place}.jsonl"), _xquad_rows(data, place))
        options = {"data.predict": source, "data.long_inputs": long_inputs, "model.pretrained": T5}
        options |= {"data.max_input_length": str(limit)} if limit else {}
        records = _predict("qna", options | {"run_dir": keep / "passages"}, keep / f"{name}.jsonl")
        results[name] = _share([exact_match(record["prediction"], references(record)) == 1 for record in records])
        print(name, results[name], flush=True)
    return results


def passages_512(data: Path, keep: Path) -> dict[str, Any]:
    """Return the same for windows of 512 tokens. Without a `fit`, the QnA config's have 128."""
    return passages(data, keep, limit=512)


def _hidden(rows: list[tuple[str, str]], corpus: Path, generator: random.Random) -> list[dict[str, str]]:
    """Put each text between two sentences of a stretch of the corpus. The thirds of the stretch take turns."""
    sentences = [sentence + " ." for sentence in " ".join(corpus.read_text().split()).split(" . ")]
    tokenizer = AutoTokenizer.from_pretrained(MINILM)
    lengths = [len(ids) for ids in tokenizer(sentences, add_special_tokens=False, verbose=False).input_ids]
    tokens_before = np.cumsum([0, *lengths])
    last_start = int(tokens_before.searchsorted(tokens_before[-1] - _FILLER_TOKENS)) - 1
    documents = []
    for number, (text, label) in enumerate(rows):
        start = generator.randrange(last_start)
        filler = sentences[start : tokens_before.searchsorted(tokens_before[start] + _FILLER_TOKENS)]
        third = number % len(_PLACES)
        position = round((third + generator.random()) / len(_PLACES) * len(filler))
        document = " ".join([*filler[:position], text, *filler[position:]])
        documents.append({"text": document, "label": label, "place": _PLACES[third]})
    return documents


def write_hidden(data: Path, keep: Path, seed: int = 0) -> dict[str, str]:
    """Write the three splits. The test's texts and its filler come from other files than those of training."""
    generator = random.Random(seed)
    classes = generator.sample(encoder_data.label_names(encoder_data.read("classification", data)), _CLASSES)
    known_count = _TRAINING_DOCUMENTS + _VALIDATION_DOCUMENTS
    documents = {}
    for split, corpus, count in (("train", "test", known_count), ("test", "valid", _TEST_DOCUMENTS)):
        rows = [row for row in encoder_data.read("classification", data, split) if row[1] in classes]
        generator.shuffle(rows)
        documents[split] = _hidden(rows[:count], data / f"wikitext2_raw/wiki.{corpus}.raw", generator)
    documents["val"] = documents["train"][_TRAINING_DOCUMENTS:]
    documents["train"] = documents["train"][:_TRAINING_DOCUMENTS]
    return {split: write_rows(str(keep / f"hidden-{split}.jsonl"), rows) for split, rows in documents.items()}


def hidden(data: Path, keep: Path) -> dict[str, Any]:
    """Return the accuracy of a default `fit` on Banking77 texts that are hidden in WikiText, by where they stand."""
    files = write_hidden(data, keep)
    run_dir = keep / "hidden"
    _run("fit", "classification", {"data.train": files["train"], "data.val": files["val"], "run_dir": run_dir})
    options = {"data.predict": files["test"], "data.keep_columns": "[place]"}
    records = _predict(run_dir / "config.yaml", options, keep / "hidden-predictions.jsonl")
    hits = {
        place: [row["prediction"] == row["target"] for row in records if row["place"] == place] for place in _PLACES
    }
    hits["all"] = [hit for of_place in hits.values() for hit in of_place]
    return {place: _share(of_place) for place, of_place in hits.items()}


def _covid_articles(data: Path) -> list[tuple[str, str]]:
    """Return the body and the abstract of the shortest articles that have both, and are too long for one window."""
    articles = []
    for article in json.loads((data / "covid_qa/200423_covidQA.json").read_text())["data"]:
        head, _, body = article["paragraphs"][0]["context"].partition("\nText:")
        abstract = head.partition("\nAbstract:")[2].strip()
        if len(abstract.split()) >= 30 and len(body.split()) >= 600:
            articles.append((body.strip(), abstract))
    return sorted(articles, key=lambda article: len(article[0]))[:_ARTICLES]


def summaries(data: Path, keep: Path) -> dict[str, Any]:
    """Return t5-small's ROUGE from an article's start, and from the summaries of its parts, and their difference."""
    bodies, abstracts = zip(*_covid_articles(data), strict=True)
    source = write_rows(str(keep / "articles.jsonl"), [{"document": body} for body in bodies])
    predictions = {}
    for long_inputs in ("truncate", "windows"):
        options = {"data.predict": source, "data.long_inputs": long_inputs, "model.pretrained": T5}
        records = _predict("summarization", options | {"run_dir": keep / "summaries"}, keep / f"{long_inputs}.jsonl")
        predictions[long_inputs] = [record["prediction"] for record in records]
    results = {}
    for name in ("rouge1", "rouge2", "rouge_l"):
        cut, parts = (
            np.array([rouge_scores(text, [abstract])[name] for text, abstract in zip(texts, abstracts, strict=True)])
            for texts in predictions.values()
        )
        gain_interval = stats.ttest_rel(parts, cut).confidence_interval()
        results[name] = {"cut": cut.mean(), "parts": parts.mean(), "gain": list(gain_interval)}
    return results


def main() -> None:
    """Print the result of each measurement as a line of JSON."""
    measurements = {function.__name__: function for function in (passages, passages_512, hidden, summaries)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="The folder of the public data sets.")
    parser.add_argument("--keep", type=Path, required=True, help="A folder for the runs.")
    parser.add_argument("names", nargs="+", choices=list(measurements))
    options = parser.parse_args()
    options.keep.mkdir(parents=True, exist_ok=True)
    for name in options.names:
        print(json.dumps({name: measurements[name](options.data, options.keep)}), flush=True)


if __name__ == "__main__":
    main()
