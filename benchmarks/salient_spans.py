"""How many facts of a small corpus t5-small recalls, after salient spans and after random ones.

python -m benchmarks.salient_spans --data FOLDER [--sentences 64] [--epochs 30] [--seeds 1]

The corpus is the first sentences of WikiText-2 that have a name, a date or a number, and a fact is one of those.
Both runs read the corpus equally often, in about as many steps. A fact is recalled if the model writes just it for a
sentinel in its place.
"""

import argparse
import json
import re
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from benchmarks.workloads import T5
from datamodules.tokens.salient import salient_spans, sentences
from lit_models import T5MLM, Tagger
from lit_runner import main as lit_text

_BATCH_SIZE = 8


def _corpus(data: Path, size: int) -> list[dict[str, Any]]:
    """Sentences, each with its entities and all its salient spans."""
    lines = (data / "wikitext2_raw/wiki.test.raw").read_text().split("\n")
    prose = (re.sub(r" @(.)@ ", r"\1", line) for line in lines if len(line) > 200)
    texts = [text for line in prose for text, _ in sentences(line, []) if 40 < len(text) < 250][: 2 * size]
    records = Tagger("dslim/bert-base-NER").predict_texts(texts)
    rows: list[dict[str, Any]] = [{"text": each["input"], "entities": each["entities"]} for each in records]
    for row in rows:
        row["facts"] = salient_spans(row["text"], [(each["start"], each["end"]) for each in row["entities"]])
    return [row for row in rows if row["facts"]][:size]


def _filled_in(folder: str, texts: list[str]) -> list[str]:
    """Generate with plain `transformers`. lit-text would cut each text to the input length of the model's run."""
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForSeq2SeqLM.from_pretrained(folder)
    inputs = tokenizer(texts, padding=True, return_tensors="pt")
    return tokenizer.batch_decode(model.generate(**inputs, max_new_tokens=16))


def _recalled(model: str, rows: list[dict[str, Any]]) -> int:
    facts = [(row["text"], start, end) for row in rows for start, end in row["facts"]]
    asked = [f"{text[:start]}<extra_id_0>{text[end:]}" for text, start, end in facts]
    answers = (re.split(r"<extra_id_\d+>|</s>", text + "</s>")[1] for text in _filled_in(model, asked))
    return sum(
        "".join(answer.split()) == "".join(text[start:end].split())
        for answer, (text, start, end) in zip(answers, facts, strict=True)
    )


def main() -> None:
    """Print the facts recalled before, and after each objective."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="The folder of the public data sets.")
    for name, default in (("sentences", 64), ("epochs", 30), ("seeds", 1)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--precision", default="32-true")
    options = parser.parse_args()
    rows = _corpus(options.data, options.sentences)
    tokens = sum(map(len, T5MLM(T5).tokenizer([row["text"] for row in rows])["input_ids"]))
    print(f"{len(rows)} sentences, {tokens:,} tokens, {sum(len(row['facts']) for row in rows)} facts.")
    print(f"Before: {_recalled(T5, rows)}", flush=True)
    # A tenth of a chunk goes in masking, so this input length gives chunks of about a sentence.
    lengths = {"salient_spans": 128, "random_spans": round(0.9 * tokens / len(rows)) + 1}
    with tempfile.TemporaryDirectory() as scratch:
        corpus = Path(scratch, "corpus.jsonl")
        corpus.write_text(
            "".join(json.dumps({name: row[name] for name in ("text", "entities")}) + "\n" for row in rows)
        )
        for seed, (objective, length) in ((seed, each) for seed in range(options.seeds) for each in lengths.items()):
            folder = Path(scratch, f"{objective}-{seed}")
            settings = {"data.train": corpus, "data.val_fraction": 0, "data.objective": objective, "run_dir": folder}
            settings |= {"data.max_input_length": length, "data.global_batch_size": _BATCH_SIZE, "model.lr": 1e-3}
            settings |= {"trainer.max_epochs": options.epochs, "trainer.precision": options.precision}
            settings |= {"seed_everything": seed, "wandb.mode": "disabled", "model.specialization_examples": 0}
            with Path(scratch, "output.log").open("a") as log, redirect_stdout(log):
                lit_text(["fit", "--config=plain/mlm", *(f"--{name}={value}" for name, value in settings.items())])
            steps = json.loads((folder / "run.json").read_text())["step"]
            print(f"Seed {seed}, {objective}, {steps} steps: {_recalled(str(folder / 'model'), rows)}", flush=True)


if __name__ == "__main__":
    main()
