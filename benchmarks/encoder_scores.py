"""Test scores of the encoder tasks: lit-text and Hugging Face's Trainer, with the same settings and steps.

python -m benchmarks.encoder_scores multi-label|tagging|bert-mlm|adaptation|packing --data FOLDER [--seeds 3] [--bf16]

Both sides keep their last weights. scikit-learn and seqeval score the Trainer.
"""

import argparse
import csv
import json
from collections import defaultdict
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import seqeval.metrics
import sklearn.metrics
import transformers as hf

from benchmarks import encoder_data
from benchmarks.seeds import case_parser, seed_folders
from benchmarks.workloads import DISTILBERT, MINILM, MODERNBERT, passages
from lit_runner import main as lit_text


class Recipe(NamedTuple):
    """What both sides train with. The rest is that of the task's config."""

    model: str
    lr: float
    batch_size: int
    epochs: int
    max_length: int = 256


RECIPES = {
    "multi-label": Recipe(MINILM, 2e-4, 32, 2),
    "tagging": Recipe(DISTILBERT, 1e-4, 16, 2),
    "bert-mlm": Recipe(DISTILBERT, 5e-5, 16, 1),
}
_MASKED_LM_STEPS = 25
_ADAPTING, _FEW_ROWS = Recipe(DISTILBERT, 1e-4, 32, 1), Recipe(DISTILBERT, 2e-4, 32, 6)
_ROWS_A_CLASS = 10
_PACKING, _PACKING_STEPS = Recipe(MODERNBERT, 5e-5, 32, 1), 5


def _run_config(command: str, config: str, folder: Path, settings: dict[str, Any]) -> dict[str, float]:
    flags = [f"--{name}={value}" for name, value in settings.items()]
    with (folder.parent / "output.log").open("a") as log, redirect_stdout(log):
        lit_text([command, f"--config={config}", f"--run_dir={folder}", *flags])
    rows = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return {name: value for row in rows for name, value in row.items()}


def _run(command: str, task: str, folder: Path, settings: dict[str, Any]) -> dict[str, float]:
    if task in ("classification", "multi-label"):  # The Trainer's model reads only the first token.
        settings = settings | {"model.pooling": "first"}
    return _run_config(command, f"plain/{task}", folder, settings)


def _ours(task: str, recipe: Recipe, folder: Path, options: argparse.Namespace, **more: Any) -> dict[str, float]:
    settings = {
        "model.pretrained": recipe.model,
        "model.lr": recipe.lr,
        "data.global_batch_size": recipe.batch_size,
        "data.max_input_length": recipe.max_length,
        "trainer.max_epochs": recipe.epochs,
        "trainer.precision": "bf16-mixed" if options.bf16 else "32-true",
        "trainer.enable_progress_bar": False,
        "val_every_n_steps": 10**9,
        "seed_everything": options.seed,
        "wandb.mode": "disabled",
    }
    return _run("fit", task, folder, settings | {name.replace("__", "."): value for name, value in more.items()})


def _theirs(task: str, examples: Any, labels: int, folder: Path, options: argparse.Namespace, steps: int = -1) -> Any:
    recipe = RECIPES[task]
    hf.set_seed(options.seed)
    tokenizer = hf.AutoTokenizer.from_pretrained(recipe.model)
    model, collator = encoder_data.model_and_collator(task, recipe.model, labels, tokenizer)
    arguments = hf.TrainingArguments(
        folder,
        per_device_train_batch_size=recipe.batch_size,
        per_device_eval_batch_size=recipe.batch_size,
        learning_rate=recipe.lr,
        weight_decay=0.01,
        num_train_epochs=recipe.epochs,
        max_steps=steps,
        save_strategy="no",
        logging_strategy="no",
        disable_tqdm=True,
        report_to=[],
        bf16=options.bf16,
        use_cpu=not hf.utils.is_torch_cuda_available(),
        seed=options.seed,
    )
    trainer = hf.Trainer(model, arguments, collator, examples, processing_class=tokenizer)
    trainer.train()
    return trainer


def labelled(task: str, scratch: Path, options: argparse.Namespace) -> dict[str, float]:
    """GoEmotions' macro F1, or WNUT-17's entity F1."""
    recipe, source = RECIPES[task], options.data / ("wnut17" if task == "tagging" else "goemotions")
    ours = _ours(task, recipe, scratch / "ours", options, data__train=source)
    train, test = (encoder_data.read(task, options.data, split) for split in ("train", "test"))
    names, tokenizer = encoder_data.label_names(train), hf.AutoTokenizer.from_pretrained(recipe.model)
    train_ids, test_ids = (
        encoder_data.tokenized(task, rows, names, tokenizer, recipe.max_length) for rows in (train, test)
    )
    logits, labels, _ = _theirs(task, train_ids, len(names), scratch, options).predict(test_ids)
    if task == "multi-label":
        theirs = sklearn.metrics.f1_score(labels, logits > 0, average="macro")
        return {"lit-text": ours["test_f1"], "threshold": ours["test_threshold"], "Trainer": theirs}
    sides = (
        [[names[at] for at in row[kept]] for row, kept in zip(ids, labels >= 0, strict=True)]
        for ids in (labels, logits.argmax(-1))
    )
    return {"lit-text": ours["test_f1"], "Trainer": seqeval.metrics.f1_score(*sides)}


def masked_lm(task: str, scratch: Path, options: argparse.Namespace) -> dict[str, float]:
    """The loss of both sides' models on the same masks of WikiText-2's validation text."""
    recipe, text = RECIPES[task], options.data / "wikitext2_raw"
    scored = {"data__val": text / "wiki.valid.raw", "data__max_val_examples": 400}
    _ours(
        task,
        recipe,
        scratch / "ours",
        options,
        data__train=text / "wiki.test.raw",
        trainer__max_steps=_MASKED_LM_STEPS,
        **scored,
    )
    examples = passages(
        text / "wiki.test.raw", hf.AutoTokenizer.from_pretrained(recipe.model), recipe.max_length, scratch
    )
    _theirs(task, examples, 0, scratch, options, _MASKED_LM_STEPS).save_model(scratch / "theirs")
    settings = {name.replace("__", "."): value for name, value in scored.items()}
    settings |= {"data.max_input_length": recipe.max_length, "trainer.enable_progress_bar": False}
    models = {"before": recipe.model, "lit-text": scratch / "ours/model", "Trainer": scratch / "theirs"}
    return {
        side: _run("validate", task, scratch / f"scored-{side}", settings | {"model.pretrained": model})["eval_loss"]
        for side, model in models.items()
    }


def adaptation(task: str, scratch: Path, options: argparse.Namespace) -> dict[str, float]:
    """Banking77's accuracy from a few rows a class, with and without masked-LM on all training texts first."""
    data, by_class, adapted = options.data / "banking77", defaultdict(list), scratch.parent / "adapted"
    if not adapted.exists():  # One for all seeds.
        _ours("bert-mlm", _ADAPTING, adapted, options, data__train=data / "train.csv", data__val_fraction=0)
    for row in np.random.default_rng(options.seed).permutation(encoder_data.read("classification", options.data)):
        by_class[row[1]].append(row)
    with (scratch / "few.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [("text", "category"), *(r for rows in by_class.values() for r in rows[:_ROWS_A_CLASS])]
        )
    sources = {"data.train": scratch / "few.csv", "data.val_fraction": 0, "data.test": data / "test.csv"}
    scores = {}
    for name, base in (("as published", _FEW_ROWS.model), ("adapted", str(adapted / "model"))):
        plain = _ours("classification", _FEW_ROWS._replace(model=base), scratch / name, options, **sources)
        scores[f"{name} (plain)"] = plain["test_acc"]
        settings = sources | {"model.pretrained": base, "seed_everything": options.seed, "wandb.mode": "disabled"}
        chosen = _run_config("fit", "classification", scratch / f"{name} with defaults", settings)
        scores[f"{name} (defaults)"] = chosen["test_acc"]
    return scores


def packing(task: str, scratch: Path, options: argparse.Namespace) -> dict[str, float]:
    """ModernBERT's mean loss over its first steps on Banking77, packed and not. It has no dropout."""
    settings = {"data__train": options.data / "banking77/train.csv", "data__val_fraction": 0}
    settings |= {"trainer__max_steps": _PACKING_STEPS}
    return {
        name: _ours("classification", _PACKING, scratch / name, options, data__packing=packs, **settings)["train_loss"]
        for name, packs in (("packed", True), ("unpacked", False))
    }


def main() -> None:
    """Print a line for each seed."""
    cases = {"multi-label": labelled, "tagging": labelled, "bert-mlm": masked_lm}
    cases |= {"adaptation": adaptation, "packing": packing}
    parser = case_parser(__doc__, cases)
    parser.add_argument("--bf16", action="store_true", help="For both sides.")
    options = parser.parse_args()
    for scratch in seed_folders(options):
        scores = cases[options.case](options.case, scratch, options)
        print(f"Seed {options.seed}:", ", ".join(f"{name} {value:.6g}" for name, value in scores.items()), flush=True)


if __name__ == "__main__":
    main()
