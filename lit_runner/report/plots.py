"""The report's pictures. Each is an image of its own, in which no text can be markup."""

import base64
import io
import warnings
from dataclasses import dataclass
from functools import reduce
from itertools import cycle, product
from typing import Any

import matplotlib
import numpy as np
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from lit_models.training.tokens import TOKENS_SEEN
from lit_runner.report.curves import Curve
from lit_runner.report.reported_run import Run
from lit_runner.runs.record import Tuning

COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a5195", "#444444"]
COLOURS += [to_hex(colour) for colour in matplotlib.colormaps["tab20b"](range(20))]  # For the trials of a sweep.
_MAX_POINTS = 400
_MAX_MARKERS = 30
_CSS_PIXELS_PER_INCH = 96


@dataclass
class Picture:
    """An image as a `data:` URL, with its title and its width in CSS pixels."""

    title: str
    url: str
    width: int


def as_picture(figure: Any, title: str, image_format: str = "svg") -> Picture:
    """Render a figure as SVG, whose text the browser sets in its own fonts, or as PNG."""
    is_svg = image_format == "svg"
    content = io.BytesIO()
    # With a fixed salt and no date, the same figure always gives the same SVG.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "lit-text"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(content, format=image_format, metadata={"Date": None} if is_svg else None)
    media_type = "image/svg+xml" if is_svg else f"image/{image_format}"
    encoded = base64.b64encode(content.getvalue()).decode()
    width = round(_CSS_PIXELS_PER_INCH * figure.get_figwidth())
    return Picture(title, url=f"data:{media_type};base64,{encoded}", width=width)


def _style_axes(axes: Any) -> None:
    axes.tick_params(labelsize=9, color="#bbbbbb")
    axes.grid(color="#ececec")
    axes.set_axisbelow(True)
    axes.spines[:].set_visible(False)


def calibration_picture(bins: np.ndarray) -> Picture:
    """Draw accuracy against confidence. `bins` has a row for each dot: its examples, confidence and accuracy."""
    counts, confidence, accuracy = bins.T
    dot_areas = 12 + 300 * counts / counts.sum()
    figure = Figure(figsize=(3.6, 3.3), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], "--", color="grey", linewidth=1, label="calibrated")
    axes.scatter(confidence, accuracy, s=dot_areas, c=COLOURS[0], alpha=0.7, linewidths=0, clip_on=False)
    axes.set(xlabel="confidence", ylabel="share that is right", xlim=(-0.03, 1.05), ylim=(-0.03, 1.05))
    axes.legend(frameon=False, fontsize=9, loc="upper left")
    _style_axes(axes)
    return as_picture(figure, "Calibration")


def _draw_curve(axes: Any, curve: Curve, colour: str, label: str) -> None:
    """Draw a curve. A long one is cut into stretches, and drawn as their means within a band of their extremes."""
    steps, values = curve
    if len(steps) <= _MAX_POINTS:
        marker = "o" if len(steps) <= _MAX_MARKERS else None
        axes.plot(steps, values, marker=marker, markersize=3.5, color=colour, linewidth=1.4, label=label)
        return
    starts = np.linspace(0, len(steps), _MAX_POINTS, endpoint=False).astype(int)
    sizes = np.diff(starts, append=len(steps))
    mean_steps = np.add.reduceat(steps, starts) / sizes
    mean_values = np.add.reduceat(values, starts) / sizes
    lowest = np.minimum.reduceat(values, starts)
    highest = np.maximum.reduceat(values, starts)
    axes.fill_between(mean_steps, lowest, highest, color=colour, alpha=0.15, linewidth=0)
    axes.plot(mean_steps, mean_values, color=colour, linewidth=1.4, label=label)


def _draw_seeds(axes: Any, curves: list[Curve], colour: str, label: str) -> None:
    """Draw the mean of some curves, in a band from the lowest to the highest, at the steps that they all have."""
    steps = reduce(np.intersect1d, [curve.steps for curve in curves])
    steps = steps[:: 1 + len(steps) // _MAX_POINTS]
    values = np.array([curve.values[curve.steps.searchsorted(steps)] for curve in curves])
    lowest = values.min(axis=0)
    highest = values.max(axis=0)
    if len(steps) == 1:  # A band of no width would not show.
        axes.vlines(steps, lowest, highest, color=colour, alpha=0.3, linewidth=6)
    axes.fill_between(steps, lowest, highest, color=colour, alpha=0.2, linewidth=0)
    _draw_curve(axes, Curve(steps, values.mean(axis=0)), colour, label)


def curve_picture(groups: list[list[Run]], metrics: list[str]) -> Picture:
    """Draw several metrics of one group of seeds, or one metric of several. A star marks a lone run's best step."""
    figure = Figure(figsize=(4.2, 2.7), layout="constrained")
    axes = figure.subplots()
    for (group, metric), colour in zip(product(groups, metrics), cycle(COLOURS)):
        curves = [run.curves[metric] for run in group if metric in run.curves]
        if not curves:
            continue
        if len(group) > 1:
            _draw_seeds(axes, curves, colour, label=metric)
            continue
        _draw_curve(axes, curves[0], colour, label=metric)
        best = group[0].record.best
        if best and best["metric"] == metric:
            axes.plot(best["step"], best["value"], "*", color=colour, markersize=13, markeredgecolor="white")
    if len(metrics) > 1:
        axes.legend(frameon=False, fontsize=9)

    last_step = max(1, max(run.step for group in groups for run in group))
    axes.set(xlabel="step", xlim=(-0.03 * last_step, 1.03 * last_step))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.yaxis.set_major_formatter("{x:.1e}" if metrics == ["learning_rate"] else "{x:,.6g}")
    if not metrics[0].startswith(("train_", "eval_")):  # The axis starts at zero, or a steady speed would look wild.
        _, top = axes.get_ylim()
        axes.set_ylim(-0.03 * top, 1.08 * top)
    _style_axes(axes)

    title = metrics[0] if len(metrics) == 1 else metrics[0].removeprefix("train_")
    return as_picture(figure, title)


def tokens_picture(groups: list[list[Run]], metric: str) -> Picture:
    """Draw a metric against the tokens seen. Each seed has a line of its own, since their steps may differ in size."""
    figure = Figure(figsize=(4.2, 2.7), layout="constrained")
    axes = figure.subplots()
    for group, colour in zip(groups, cycle(COLOURS)):
        for run in group:
            if metric in run.curves and TOKENS_SEEN in run.curves:
                _draw_curve(axes, run.curves[metric].against(run.curves[TOKENS_SEEN]), colour, label=metric)
    axes.set(xlabel="tokens seen")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.yaxis.set_major_formatter("{x:,.6g}")
    _style_axes(axes)
    return as_picture(figure, f"{metric} by tokens")


def seeds_picture(metric: str, names: list[str], values: list[list[float]]) -> Picture:
    """Draw a line for each group: a dot for each seed's score, and the mean with one standard deviation each way."""
    figure = Figure(figsize=(5.2, 0.9 + 0.6 * len(names)), layout="constrained")
    axes = figure.subplots()
    for line, (scores, colour) in enumerate(zip(values, cycle(COLOURS))):
        heights = np.linspace(line - 0.35, line - 0.05, len(scores))  # Equal scores would otherwise be one dot.
        axes.plot(scores, heights, "o", color=colour, alpha=0.6, markersize=5, markeredgewidth=0)
        if len(scores) > 1:
            axes.errorbar(np.mean(scores), line + 0.2, xerr=np.std(scores, ddof=1), fmt="D", color=colour, capsize=3)
    axes.set_yticks(range(len(names)), names, parse_math=False)
    axes.set(xlabel=metric, ylim=(len(names) - 0.4, -0.6))
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.xaxis.set_major_formatter("{x:,.6g}")
    _style_axes(axes)
    return as_picture(figure, f"{metric} of each seed")


def trials_picture(tuning: Tuning) -> Picture:
    """Draw each trial's score, beside a line at that of the defaults. A star marks the winner."""
    trials = tuning["trials"]
    figure = Figure(figsize=(4.6, 3.2), layout="constrained")
    axes = figure.subplots()
    if trials[0]["score"] is not None:
        axes.axhline(trials[0]["score"], linestyle="--", color="grey", linewidth=1, label="the defaults")
    for state, marker, label in (("finished", "o", "finished"), ("pruned", "x", "stopped early")):
        scores = {number: trial["score"] for number, trial in enumerate(trials) if trial["state"] == state}
        if scores:
            axes.plot(list(scores), np.array(list(scores.values())), marker, color=COLOURS[0], label=label)
    winner = tuning["winner"]
    if winner is not None:
        axes.plot(winner, np.array(trials[winner]["score"]), "*", color=COLOURS[1], markersize=14, label="the winner")
    axes.set(xlabel="trial", ylabel=tuning["metric"])
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(frameon=False, fontsize=9, loc="outside upper center", ncols=2)
    _style_axes(axes)
    return as_picture(figure, "The score of each trial")
