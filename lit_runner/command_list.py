"""The commands, each with the options that its `--help` begins with. This loads no library."""

import tomllib
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Command:
    """One command of the program.

    Attributes:
        module: Its module in `lit_runner.commands`, which is imported only when it is run: torch alone takes seconds.
        options: The few options that most people need, each with a value, and what they do.
        takes_config: Whether it is about a run that `--config` describes.
    """

    module: str
    summary: str
    options: dict[str, str]
    takes_config: bool = False


def examples_of(name: str) -> dict[str, str]:
    """Return a command's arguments in some typical uses, by what each is for."""
    return tomllib.loads(Path(__file__).with_name("command_examples.toml").read_text(encoding="utf-8"))[name]


_TASK = {"--config TASK": "A task's name, or a config file of your own."}
_RUN = {"--config DIR/config.yaml": "The run whose model to use."}
_TRAINING_DATA = {
    "--data.train FILE": "The rows to learn from: CSV, Excel, JSON Lines, Parquet and more.",
    "--data.input_column NAME": "The column of the texts, if it is not found.",
    "--data.target_column NAME": "The column of the labels or answers, if it is not found.",
}
_RUN_DIR = {"--run_dir DIR": "Where the model and the report go. By default a folder in runs/."}
_WRONG_LABELS = {"--wrong_labels FILE": "Also list the rows whose label is likely wrong."}

COMMANDS = {
    "fit": Command(
        module="fit",
        summary="Train a model. If it is stopped, the same command continues it.",
        options={
            **_TASK,
            **_TRAINING_DATA,
            "--data.test FILE": "Other labelled rows, to score the finished model on.",
            **_RUN_DIR,
            "--model.pretrained NAME": "The model to start from: a hub name or a folder.",
            "--trainer.max_epochs N": "How often to go over the rows. By default it suits the data.",
            "--folds 0": "Train once, where few rows would be cross-validated.",
            "--overwrite true": "Delete the run in the folder, and start anew.",
        },
        takes_config=True,
    ),
    "tune": Command(
        module="tune",
        summary="Search for better settings than the defaults, and train with the best.",
        options={
            **_TASK,
            **_TRAINING_DATA,
            "--trials N": "Stop after this many trials. By default 12.",
            "--minutes M": "Begin no trial after this long.",
            "--space FILE": "A YAML file with the values to try. By default the task's.",
            **_RUN_DIR,
        },
        takes_config=True,
    ),
    "validate": Command(
        module="evaluate",
        summary="Score a trained model on its validation data.",
        options={**_RUN, "--data.val FILE": "Labelled rows to score, in place of the run's own.", **_WRONG_LABELS},
        takes_config=True,
    ),
    "test": Command(
        module="evaluate",
        summary="Score a trained model on rows that it has not seen.",
        options={
            **_RUN,
            "--data.test FILE": "The labelled rows to score.",
            "--output FILE": "Where the predictions go. By default into the run's folder.",
            **_WRONG_LABELS,
        },
        takes_config=True,
    ),
    "predict": Command(
        module="evaluate",
        summary="Write a prediction for each row of a file.",
        options={
            **_RUN,
            "--data.predict FILE": "A table, or a text file with an input on each line.",
            "--output FILE": "An .xlsx, .csv, .parquet or .jsonl file. By default in the run's folder.",
            "--data.keep_columns all": "Copy the file's own columns too: all, or a list such as '[id, date]'.",
            "--explain true": "Add the words that decided each class, label or number.",
            "--data.input_column NAME": "The column of the texts, if it is not found.",
        },
        takes_config=True,
    ),
    "inspect": Command(
        module="inspect",
        summary="Show how a file is read and what fit would choose, without training.",
        options={**_TASK, **_TRAINING_DATA, "--data.sheet NAME": "The sheet of an Excel workbook."},
        takes_config=True,
    ),
    "export": Command(
        module="export",
        summary="Copy a run's model to a folder, also for a faster engine or for SageMaker.",
        options={
            "--format ENGINE": "onnx for an encoder, or ctranslate2 for T5 and BART.",
            "--quantize int8": "With --format: smaller and faster, and perhaps worse.",
            "--data FILE": "Labelled rows to check the export on. By default the run's.",
        },
    ),
    "serve": Command(
        module="serve",
        summary="Answer HTTP requests with a trained model.",
        options={
            "--port N": "By default 8080.",
            "--host 0.0.0.0": "Let other machines connect.",
            "--api_key KEY": "Answer only the requests that have this key.",
        },
    ),
    "report": Command(
        module="report",
        summary="Write a page about a run, or one that compares several.",
        options={"--output FILE": "By default report.html in the run's folder, or comparison.html."},
    ),
    "dashboard": Command(
        module="dashboard",
        summary="Build a Weights & Biases (W&B) workspace for a task.",
        options={"--entity NAME": "The W&B user or team.", "--project NAME": "By default lit-text."},
    ),
    "tokenizer": Command(
        module="tokenizer",
        summary="Train a vocabulary for T5, mBART or BERT on your own text.",
        options={
            "--out DIR": "The folder to write.",
            "--vocab_size N": "How many pieces to learn. By default 32,000.",
            "--family NAME": "t5, mbart or bert. By default t5.",
        },
    ),
    "specialization": Command(
        module="specialization.command",
        summary="Measure how specialised a T5's attention heads are.",
        options={
            "--text FILE": "The text to measure on. By default a run's validation data.",
            "--importance true": "Also measure how much the loss rises without each head.",
            "--out DIR": "The folder for the numbers and the pictures.",
        },
    ),
}
