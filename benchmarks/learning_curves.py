"""Draw a pretraining run's curves, against the loss of predicting targets by their unigram frequencies.

python -m benchmarks.learning_curves RUN_DIR curves.png
"""

import argparse
import json
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from lit_runner.cli import TextCLI


def unigram_loss(run_dir: Path) -> float:
    """The validation loss of the frequencies of one epoch's target tokens, sentinels included (add-one)."""
    cli = TextCLI("validate", ["--config", str(run_dir / "config.yaml")])
    data = cli.datamodule
    data.connect(cli.model, "fit")
    data.load("fit")

    def counts(split: str) -> np.ndarray:
        examples = data.splits[split].examples
        targets = [
            each.target_ids for each in examples.take(np.arange(len(examples)), 0) if each.target_ids is not None
        ]
        return np.bincount(np.concatenate(targets), minlength=len(data.tokenizer))

    train, val = counts("train") + 1, counts("val")
    return float(-(val * np.log(train / train.sum())).sum() / val.sum())


def main() -> None:
    """Print the baseline, and write the picture."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_dir", type=Path)
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    rows = [json.loads(line) for line in (options.run_dir / "metrics.jsonl").read_text().splitlines()]
    baseline = unigram_loss(options.run_dir)
    print(f"unigram loss {baseline:.3f}")

    figure = Figure(figsize=(10, 3.6), dpi=100, layout="constrained")
    panels = figure.subplots(1, 2)
    for panel, metric in zip(panels, ("loss", "specialization_metric"), strict=True):
        for name, marker in ((f"train_{metric}", ""), (f"eval_{metric}", "o")):
            panel.plot(
                *zip(*((row["step"], row[name]) for row in rows if name in row), strict=True),
                marker=marker,
                markersize=4,
                label=name,
            )
        panel.set(xlabel="optimiser step", ylabel=metric.replace("_", " "))
        panel.grid(alpha=0.3)
    panels[0].axhline(baseline, color="grey", linestyle="--", label=f"unigram frequencies ({baseline:.2f})")
    for panel in panels:
        panel.legend()
    figure.savefig(options.picture)


if __name__ == "__main__":
    main()
