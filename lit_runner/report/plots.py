"""The report's pictures. Each is an image of its own, in which no text can be markup."""

import base64
import io
import warnings
from dataclasses import dataclass
from itertools import cycle, product
from typing import Any

import matplotlib
import numpy as np
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from lit_runner.report.curves import Curve
from lit_runner.report.runs import Run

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


def curve_picture(runs: list[Run], metrics: list[str]) -> Picture:
    """Draw several metrics of one run, or one metric of several runs. A star marks the best checkpoint."""
    figure = Figure(figsize=(4.2, 2.7), layout="constrained")
    axes = figure.subplots()
    for (run, metric), colour in zip(product(runs, metrics), cycle(COLOURS)):
        if metric not in run.curves:
            continue
        _draw_curve(axes, run.curves[metric], colour, label=metric)
        best = run.record.best
        if best and best["metric"] == metric:
            axes.plot(best["step"], best["value"], "*", color=colour, markersize=13, markeredgecolor="white")
    if len(metrics) > 1:
        axes.legend(frameon=False, fontsize=9)

    last_step = max(1, max(run.step for run in runs))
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
