"""Trains SetFit as its paper does, and prints its test accuracy. It runs in an environment that has `setfit`.

python benchmarks/small_data/setfit_peer.py MODEL TRAIN.jsonl TEST.jsonl SEED PRECISION
"""

import json
import sys
import tempfile
from pathlib import Path

import datasets
import setfit
import torch


def _read(path: str) -> datasets.Dataset:
    return datasets.Dataset.from_list([json.loads(line) for line in Path(path).read_text().splitlines()])


def main(base_model: str, train_path: str, test_path: str, seed: str, precision: str) -> None:
    """Train on 20 pairs of each kind for every row. SetFit's default of all pairs grows with the square of the rows."""
    model = setfit.SetFitModel.from_pretrained(base_model)
    if precision == "bf16-mixed":  # SetFit has no option for bf16, which lit-text uses where the CPU has it.
        model.model_body.forward = torch.autocast("cpu", torch.bfloat16)(model.model_body.forward)
    with tempfile.TemporaryDirectory() as scratch:
        arguments = setfit.TrainingArguments(
            output_dir=scratch,
            num_iterations=20,
            seed=int(seed),
            save_strategy="no",
            report_to="none",
            show_progress_bar=False,
        )
        setfit.Trainer(model=model, args=arguments, train_dataset=_read(train_path)).train()
    test = _read(test_path)
    predictions = model.predict(list(test["text"]))
    right = sum(prediction == label for prediction, label in zip(predictions, test["label"], strict=True))
    print(right / len(test))


if __name__ == "__main__":
    main(*sys.argv[1:])
