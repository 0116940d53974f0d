"""From runs to HTML. The template escapes all that it is given."""

import json
import os
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import jinja2
import torch

from callbacks.specialization import heat_map_figure
from lit_models.metrics.specialization import HeadSummary
from lit_models.metrics.verdict import FLATTERS
from lit_models.panels import Table
from lit_runner import console
from lit_runner.report.analysis import Formatted, analysis, headlines, score_text, verdict_warnings
from lit_runner.report.comparison import Comparison
from lit_runner.report.plots import COLOURS, Picture, as_picture, curve_picture
from lit_runner.report.runs import Run, describe
from lit_runner.runs.settings import defines_the_run

_SPEED = ["examples_per_second", "tokens_per_second", "padding_fraction", "peak_memory_gib", "xla_compiles"]
_MOST_ROWS = 500
_ALWAYS_SHOWN = ("model", "data", "data.train", "data.val", "data.test", "trainer.max_epochs", "trainer.precision")


def _curves(runs: list[Run]) -> dict[str, list[Picture]]:
    logged = list(dict.fromkeys(name for run in runs for name in run.curves if "_head_" not in name))
    scores = [name for name in logged if name.startswith("eval_") and name != "eval_loss"]
    scores.sort(key=lambda name: name != (runs[0].record.best or {}).get("metric"))

    if any((run.record.best or {}).get("metric") == "train_epoch_loss" for run in runs):
        scores.insert(0, "train_epoch_loss")

    def pictures(names: list[str]) -> list[Picture]:
        groups = [[name] for name in names]
        # One run shows a score of training and of validation together. Several need the colours for themselves.
        for group in groups:
            if group[0].startswith("eval_"):
                group.insert(0, group[0].replace("eval_", "train_"))
        groups = [[name for name in group if name in logged] for group in groups]
        groups = groups if len(runs) == 1 else [[name] for group in groups for name in group]
        return [curve_picture(runs, group) for group in groups if group]

    return {
        "Loss and scores": pictures(["eval_loss", *scores]),
        "Optimiser and speed": pictures(["learning_rate", "grad_norm", *_SPEED]),
    }


def _later_evaluations(run: Run) -> Table:
    """List what each `validate` and `test` command has found, with the weights and the data that it was of."""
    rows = []
    for record in run.later:
        is_best = record.weights == run.record.best_weights
        weights = f"step {record.step:,}{', the best' if is_best else ''}" if record.step else record.weights
        rows.append([record.command, os.path.basename(weights), describe(record), console.scores(record.scores)])
    return Table("Later evaluations", ["command", "weights", "data", "scores"], rows)


def _summary(run: Run) -> dict[str, Any]:
    record, step = run.record, run.record.best["step"] if run.record.best else -1
    # In an older run's curves, a later validate may stand in the place of the run's own.
    own_validation = record.verdicts.get("val", {}).get("scores", {})
    scores = run.values_at(step, "eval_") | own_validation | record.test_scores
    of_all = f" of {record.total_steps:,}" if record.total_steps and record.total_steps != run.step else ""
    return {
        "name": run.name,
        "best": record.best,
        "scores": scores,
        "headlines": headlines(run),
        "status": f"{'Finished' if record.finished else 'Not finished'}, at step {run.step:,}{of_all}",
        "model": f"{run.settings.get('model')} on {os.path.basename(str(run.settings.get('model.pretrained')))}",
        "examples": ", ".join(f"{count:,} {split}" for split, count in record.examples.items()),
        "later": _later_evaluations(run),
        "warnings": verdict_warnings(run) + record.warnings,
    }


def _heat_map(run: Run) -> Picture | None:
    if not run.heads:
        return None
    step, numbers = run.heads
    summary = HeadSummary(torch.tensor(numbers["by_head"]), torch.tensor(numbers["distances"]))
    return as_picture(heat_map_figure(summary, f"Step {step:,}"), "Head specialization", "png")


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _settings(runs: list[Run]) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """The settings to show first, and the others. For several runs, the first are those that differ."""
    names = dict.fromkeys(name for run in runs for name in run.settings)
    rows = {name: [_text(run.settings.get(name, "–")) for run in runs] for name in names}
    if len(runs) > 1:
        first = {name for name, values in rows.items() if len(set(values)) > 1}
    else:
        first = {name for name in names if rows[name] != ["null"] and (defines_the_run(name) or name in _ALWAYS_SHOWN)}
    return (
        {name: values for name, values in rows.items() if name in first},
        {name: values[:1] for name, values in rows.items() if name not in first},
    )


def shorten_names(runs: list[Run]) -> None:
    """Keep as little of each path as tells the runs apart."""
    paths = [run.name.split("/") for run in runs]
    parts = 1
    while parts < max(map(len, paths)) and len({tuple(path[-parts:]) for path in paths}) < len(set(map(tuple, paths))):
        parts += 1
    for run, path in zip(runs, paths, strict=True):
        run.name = "/".join(path[-parts:])


def render(runs: list[Run], compared: Sequence[Comparison] = ()) -> str:
    """The page for one run, or the one that compares several."""
    shorten_names(runs)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["score"] = score_text
    environment.tests["figure"] = lambda cell: isinstance(cell, Formatted)
    environment.filters["count"] = "{:,}".format
    summaries = [_summary(run) | {"colour": colour} for run, colour in zip(runs, cycle(COLOURS))]
    first, others = _settings(runs)
    return environment.get_template("page.html").render(
        runs=summaries,
        metrics=list(dict.fromkeys(name for each in summaries for name in each["scores"])),
        curves=_curves(runs),
        splits=list(map(analysis, runs[0].evaluations)) if len(runs) == 1 else [],
        heat_map=_heat_map(runs[0]) if len(runs) == 1 else None,
        comparisons=compared,
        flatters=FLATTERS,
        most_rows=_MOST_ROWS,
        first_settings=first,
        other_settings=others,
    )
