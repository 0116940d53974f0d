"""The small recipe's bits per byte and tokens, against those of plain AdamW.

python -m benchmarks.small_recipe --data FOLDER --keep FOLDER [--seeds 3] [--vocabulary FOLDER] [--search]

Each run is scored at its last step. A run that is in the --keep folder already is only scored. With --search, shortened
runs of some candidates are scored on rows that are held out of the training file, and the validation file is not read.
"""

import argparse
import json
import statistics
from pathlib import Path
from typing import Any

from lit_models.loading.checkpoints import read_checkpoint
from lit_runner import main as lit_text
from lit_runner.cli import TextCLI

_ADAMW = {
    "model.optimizer": "adamw",
    "model.lr": 3e-3,
    "model.weight_decay": 0.1,
    "model.schedule": "linear",
    "model.warmup_steps": 100,
    "model.decay_fraction": 0.2,
    "trainer.max_steps": 2000,
}
_SHORT = {"trainer.max_steps": 400, "model.weight_decay": 0}
_CANDIDATES: dict[str, dict[str, Any]] = {
    "adamw-linear": _ADAMW | {"trainer.max_steps": 500},
    "adamw-wsd": _SHORT | {"model.optimizer": "adamw", "model.lr": 0.01, "model.weight_decay": 0.1},
    "scaled-0.02": _SHORT | {"model.lr": 0.02},
    "scaled-0.05": _SHORT | {"model.lr": 0.05},
    "scaled-0.1": _SHORT | {"model.lr": 0.1},
    "decay-0.03": {"model.weight_decay": 0.03},
    "decay-0": {"model.weight_decay": 0},
    "decay-0.1": {"model.weight_decay": 0.1},
}


def _tokens(run_dir: Path) -> int:
    """Count the tokens of a run's steps in its plan."""
    cli = TextCLI("validate", [f"--config={run_dir / 'config.yaml'}"])
    checkpoint = read_checkpoint(run_dir / "checkpoints/last.ckpt")
    cli.model.adopt(checkpoint)
    cli.datamodule.prepare(cli.model, "fit")
    return cli.datamodule.epoch_plan().tokens_between(0, checkpoint.step)


def _scores(run_dir: Path, settings: dict[str, Any]) -> dict[str, float]:
    """Train a run unless it has finished, and return the scores of its last step with its tokens."""
    record = run_dir / "run.json"
    if not record.exists() or not json.loads(record.read_text()).get("finished"):
        flags = [f"--{name}={value}" for name, value in settings.items()]
        lit_text(["fit", "--config=recipes/pretrain-small", f"--run_dir={run_dir}", "--wandb.mode=disabled", *flags])
    lit_text(["validate", f"--config={run_dir / 'config.yaml'}", "--ckpt_path=last"])
    last_row = json.loads((run_dir / "metrics.jsonl").read_text().splitlines()[-1])
    return last_row | {"tokens": _tokens(run_dir)}


def _summary(name: str, runs: list[dict[str, float]]) -> str:
    figures = [f"{runs[0]['tokens']:,} tokens"]
    for metric in ("eval_bits_per_byte", "eval_text_loss", "eval_loss"):
        values = [scores[metric] for scores in runs]
        by_seed = ", ".join(f"{value:.4f}" for value in values)
        figures.append(f"{metric} {statistics.mean(values):.4f} ({by_seed})")
    return f"{name}: {'; '.join(figures)}"


def main() -> None:
    """Print a line for each setting, with the mean and each seed's scores."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="The folder of the public data sets.")
    parser.add_argument("--keep", type=Path, required=True, help="A folder for the runs.")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--vocabulary", type=Path, help="A tokenizer. By default one of 4,000 pieces is trained.")
    parser.add_argument("--search", action="store_true")
    options = parser.parse_args()
    train = options.data / "wikitext2_raw/wiki.test.raw"
    vocabulary = options.vocabulary or options.keep / "vocabulary"
    if not vocabulary.exists():
        lit_text(["tokenizer", str(train), f"--out={vocabulary}", "--vocab_size=4000"])
    shared = {"model.tokenizer": vocabulary, "data.train": train, "val_every_n_steps": 1000}

    lines = []
    if options.search:
        for name, settings in _CANDIDATES.items():
            lines.append(_summary(name, [_scores(options.keep / name, shared | settings)]))
    else:
        shared["data.val"] = options.data / "wikitext2_raw/wiki.valid.raw"
        for name, settings in (("adamw", _ADAMW), ("recipe", {})):
            runs = []
            for seed in range(options.seeds):
                runs.append(_scores(options.keep / f"{name}-{seed}", shared | settings | {"seed_everything": seed}))
            lines.append(_summary(name, runs))
    print("\n".join(lines))


if __name__ == "__main__":
    main()
