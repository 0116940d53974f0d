"""From runs to HTML. The template escapes all that it is given."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import jinja2

from callbacks.best_score import WITHOUT_VALIDATION
from callbacks.specialization import heat_map_figure
from lit_models.defaults.base import flag_value
from lit_models.metrics.specialization import HeadSummary
from lit_models.panels import Table
from lit_models.training.tokens import TOKENS_SEEN
from lit_runner import console
from lit_runner.report.analysis import Figures, analyse, short_score
from lit_runner.report.comparison import Comparison
from lit_runner.report.headlines import Headline, headlines, verdict_warnings
from lit_runner.report.plots import COLOURS, Picture, as_picture, curve_picture, seeds_picture, tokens_picture
from lit_runner.report.reported_run import Run, describe
from lit_runner.report.search import search_section
from lit_runner.report.seeds import group_name, leading_scores, seed_groups, seeds_table
from lit_runner.runs.record import BestScore
from lit_runner.runs.settings import defines_the_run

_SPEED = [
    "examples_per_second",
    "tokens_per_second",
    "padding_fraction",
    "peak_memory_gib",
    "peak_flops_fraction",
    "xla_compiles",
]
_MAX_ROWS = 500
_ALWAYS_SHOWN = ("model", "data", "data.train", "data.val", "data.test", "trainer.max_epochs", "trainer.precision")


@dataclass
class _Summary:
    """What the top of the page says of one run.

    Attributes:
        best: The `best` of the run's record.
        scores: All the validation and test scores of its best checkpoint.
        later: The results of the later `validate` and `test` commands.
    """

    name: str
    colour: str
    model: str
    status: str
    examples: str
    best: BestScore | None
    headlines: list[Headline]
    scores: dict[str, float]
    diagnosis: list[str]
    reasons: list[str]
    warnings: list[str]
    later: Table


def _draw_curves(groups: list[list[Run]], metrics: list[str], logged: list[str]) -> list[Picture]:
    """Draw those of the metrics that were logged. A validation score brings the same score in training with it."""
    pictures = []
    for metric in metrics:
        related = [metric]
        if metric.startswith("eval_"):
            related.insert(0, metric.replace("eval_", "train_"))
        related = [name for name in related if name in logged]
        if len(groups) > 1:  # The colours stand for the runs, so each metric needs a picture of its own.
            pictures += [curve_picture(groups, [name]) for name in related]
        elif related:
            pictures.append(curve_picture(groups, related))
    return pictures


def _curve_sections(groups: list[list[Run]]) -> dict[str, list[Picture]]:
    """Return the pictures of the curves, by the heading that they go under."""
    runs = [run for group in groups for run in group]
    all_names = dict.fromkeys(name for run in runs for name in run.curves)
    logged = [name for name in all_names if "_head_" not in name]
    scores = [name for name in logged if name.startswith("eval_") and name != "eval_loss"]
    scores.sort(key=lambda name: name != runs[0].best_metric)  # This moves the monitor to the front.
    if any(run.best_metric == WITHOUT_VALIDATION for run in runs):
        scores.insert(0, WITHOUT_VALIDATION)
    by_tokens = ["train_loss", "eval_loss", runs[0].best_metric, "eval_bits_per_byte"] if TOKENS_SEEN in logged else []
    return {
        "Loss and scores": _draw_curves(groups, ["eval_loss", *scores], logged),
        "By tokens seen": [tokens_picture(groups, name) for name in logged if name in by_tokens],
        "Optimiser and speed": _draw_curves(groups, ["learning_rate", "grad_norm", *_SPEED], logged),
    }


def _later_evaluations(run: Run) -> Table:
    """List what each `validate` and `test` command has found, with the weights and the data that it used."""
    rows = []
    for record in run.later:
        if record.weights == run.record.best_weights:
            weights = f"step {record.step:,}, the best"
        elif not record.step:  # It used a pretrained model, and no checkpoint.
            weights = os.path.basename(record.weights)
        else:
            weights = f"step {record.step:,}"
        rows.append([record.command, weights, describe(record), console.scores(record.scores)])
    return Table("Later evaluations", ["command", "weights", "data", "scores"], rows)


def _status(run: Run) -> str:
    state = "Finished" if run.record.finished else "Not finished"
    status = f"{state}, at step {run.step:,}"
    total_steps = run.record.total_steps
    if total_steps and total_steps != run.step:
        status += f" of {total_steps:,}"
    return status


def _summarise(run: Run, colour: str) -> _Summary:
    base_model = os.path.basename(str(run.settings.get("model.pretrained")))
    return _Summary(
        name=run.name,
        colour=colour,
        model=f"{run.settings.get('model')} on {base_model}",
        status=_status(run),
        examples=", ".join(f"{count:,} {split}" for split, count in run.record.examples.items()),
        best=run.record.best,
        headlines=headlines(run),
        scores=run.best_scores,
        diagnosis=run.record.diagnosis,
        reasons=run.record.reasons or [],
        warnings=verdict_warnings(run) + run.record.warnings,
        later=_later_evaluations(run),
    )


def _heat_map(run: Run) -> Picture | None:
    if run.heads is None:
        return None
    summary = HeadSummary.from_stored(run.heads.content)
    figure = heat_map_figure(summary, f"Step {run.heads.step:,}")
    return as_picture(figure, "Head specialization", image_format="png")


def _seeds_picture(groups: list[list[Run]]) -> Picture | None:
    leading = leading_scores(groups)
    if leading is None or all(len(group) == 1 for group in groups):
        return None
    metric, values = leading
    return seeds_picture(metric, names=[group_name(group) for group in groups], values=values)


def _split_settings(runs: list[Run]) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """Return the settings to show first, and the others. For several runs, the first are those that differ."""
    first_settings = {}
    other_settings = {}
    for name in dict.fromkeys(name for run in runs for name in run.settings):
        values = [flag_value(run.settings.get(name, "–")) for run in runs]
        if len(runs) > 1:
            comes_first = len(set(values)) > 1
        else:
            comes_first = values[0] != "null" and (defines_the_run(name) or name in _ALWAYS_SHOWN)
        if comes_first:
            first_settings[name] = values
        else:
            other_settings[name] = values[:1]
    return first_settings, other_settings


def shorten_names(runs: list[Run]) -> None:
    """Cut each run's name down to as much of the end of its path as tells the runs apart."""
    paths = [run.name.split("/") for run in runs]
    distinct_count = len({run.name for run in runs})
    longest = max(len(path) for path in paths)
    for length in range(1, longest + 1):
        names = ["/".join(path[-length:]) for path in paths]
        if len(set(names)) == distinct_count:
            break
    for run, name in zip(runs, names, strict=True):
        run.name = name


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["score"] = short_score
    environment.filters["count"] = "{:,}".format
    environment.tests["figure"] = lambda cell: isinstance(cell, Figures)
    return environment.get_template("page.html")


def render(runs: list[Run], comparisons: Sequence[Comparison] = ()) -> str:
    """Return the page for one run, or the page that compares several."""
    shorten_names(runs)
    groups = seed_groups(runs)
    colours = {id(run): colour for group, colour in zip(groups, cycle(COLOURS)) for run in group}
    summaries = [_summarise(run, colours[id(run)]) for run in runs]
    metrics = dict.fromkeys(name for summary in summaries for name in summary.scores)
    first_settings, other_settings = _split_settings(runs)
    analyses = []
    heat_map = None
    search = None
    if len(runs) == 1:
        analyses = [analyse(evaluation) for evaluation in runs[0].evaluations]
        heat_map = _heat_map(runs[0])
        search = search_section(runs[0].record.tuning) if runs[0].record.tuning else None
    return _template().render(
        runs=summaries,
        repeats=sum(len(run.repeats) for run in runs),
        metrics=list(metrics),
        curves=_curve_sections(groups),
        seeds=seeds_table(groups),
        seeds_picture=_seeds_picture(groups),
        search=search,
        analyses=analyses,
        heat_map=heat_map,
        comparisons=comparisons,
        most_rows=_MAX_ROWS,
        first_settings=first_settings,
        other_settings=other_settings,
    )
