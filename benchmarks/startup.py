"""What a short command costs, as a ratio to a script that only imports torch, Lightning and a transformers model.

python -m benchmarks.startup [--repeats 5]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

_RUN = str(Path(__file__).parents[1] / "run.py")
_IMPORTS = ["-c", "import torch, lightning; from transformers import T5ForConditionalGeneration"]
_COMMANDS = {
    "fit --config qna --help": [_RUN, "fit", "--config", "qna", "--help"],
    "a wrong flag": [_RUN, "fit", "--config", "qna", "--model.lrr", "1"],
    "inspect": [_RUN, "inspect", "--config", "qna"],
    "predict of five rows": [_RUN, "predict", "--config", "run/config.yaml", "--data.predict", "five.txt"],
}


def cpu_seconds(args: list[str], folder: str) -> float:
    """Of a Python process, in all its threads."""
    before = os.times()
    done = subprocess.run([sys.executable, *args], cwd=folder, capture_output=True, text=True)
    if done.returncode != 2 * ("--model.lrr" in args):
        raise SystemExit(done.stderr)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def main() -> None:
    """Print a row for each command. They take turns with the script."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "five.txt").write_text("".join(f"What is the capital of country {n}?\n" for n in range(5)))
        fit = "fit --config qna --run_dir run --trainer.max_steps 1 --wandb.mode disabled --trainer.precision 32-true"
        cpu_seconds([_RUN, *fit.split()], folder)
        rounds = [[cpu_seconds(args, folder) for args in (_IMPORTS, *_COMMANDS.values())] for _ in range(repeats)]
    print(f"The script: {median(each[0] for each in rounds):.1f} CPU-seconds")
    for at, name in enumerate(_COMMANDS, 1):
        ratios = [each[at] / each[0] for each in rounds]
        print(f"{name}: {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
