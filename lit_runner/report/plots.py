"""The report's pictures. Each is an image of its own, in which no text can be markup."""

import base64
import io
import warnings
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import matplotlib
import numpy as np
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from lit_runner.report.runs import Curve, Run

COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a5195", "#444444"]
COLOURS += [to_hex(colour) for colour in matplotlib.colormaps["tab20b"](range(20))]  # For the trials of a sweep.
_MOST_POINTS = 400
_MOST_MARKERS = 30


@dataclass
class Picture:
    """A `data:` URL, what it shows, and its width in CSS pixels."""

    title: str
    url: str
    width: int


def as_picture(figure: Any, title: str, kind: str = "svg") -> Picture:
    """As SVG, whose text the browser sets in its own fonts, or as PNG."""
    content = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "lit-text"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(content, format=kind, metadata={"Date": None} if kind == "svg" else None)
    url = f"data:image/{'svg+xml' if kind == 'svg' else kind};base64,{base64.b64encode(content.getvalue()).decode()}"
    return Picture(title, url, round(96 * figure.get_figwidth()))


def _draw(axes: Any, curve: Curve, **style: Any) -> None:
    """A long curve is drawn as the means of its stretches, within a band from their least to their most."""
    steps, values = curve
    if len(steps) <= _MOST_POINTS:
        axes.plot(steps, values, marker="o" if len(steps) <= _MOST_MARKERS else None, markersize=3.5, **style)
        return
    starts = np.linspace(0, len(steps), _MOST_POINTS, endpoint=False).astype(int)
    middles, means = (np.add.reduceat(each, starts) / np.diff(starts, append=len(steps)) for each in curve)
    band = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
    axes.fill_between(middles, *band, color=style["color"], alpha=0.15, linewidth=0)
    axes.plot(middles, means, **style)


def calibration_picture(bins: np.ndarray) -> Picture:
    """Of the examples, the confidence and the accuracy in each bin. A dot's area shows its examples."""
    counts, stated, true = bins.T
    figure = Figure(figsize=(3.6, 3.3), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], "--", color="grey", linewidth=1, label="calibrated")
    axes.scatter(stated, true, 12 + 300 * counts / counts.sum(), COLOURS[0], alpha=0.7, linewidths=0, clip_on=False)
    axes.set(xlabel="confidence", ylabel="share that is right", xlim=(-0.03, 1.05), ylim=(-0.03, 1.05))
    axes.legend(frameon=False, fontsize=9, loc="upper left")
    _plain(axes)
    return as_picture(figure, "Calibration")


def _plain(axes: Any) -> None:
    axes.tick_params(labelsize=9, color="#bbbbbb")
    axes.grid(color="#ececec")
    axes.set_axisbelow(True)
    axes.spines[:].set_visible(False)


def curve_picture(runs: list[Run], metrics: list[str]) -> Picture:
    """Several metrics of one run, or one metric of several. A star marks the best checkpoint."""
    figure = Figure(figsize=(4.2, 2.7), layout="constrained")
    axes = figure.subplots()
    lines = [(run, metric) for run in runs for metric in metrics]
    for (run, metric), colour in zip(lines, cycle(COLOURS)):
        if metric in run.curves:
            _draw(axes, run.curves[metric], color=colour, linewidth=1.4, label=metric)
            if (best := run.record.best) and best["metric"] == metric:
                axes.plot(best["step"], best["value"], "*", color=colour, markersize=13, markeredgecolor="white")
    if len(metrics) > 1:
        axes.legend(frameon=False, fontsize=9)
    last = max(1, *(run.step for run in runs))
    axes.set(xlabel="step", xlim=(-0.03 * last, 1.03 * last))
    axes.xaxis.set(
        major_locator=MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]), major_formatter=EngFormatter(sep="")
    )
    axes.yaxis.set_major_formatter("{x:.1e}" if metrics == ["learning_rate"] else "{x:,.6g}")
    if not metrics[0].startswith(("train_", "eval_")):  # Or a steady speed would look wild.
        axes.set_ylim(-0.03 * axes.get_ylim()[1], 1.08 * axes.get_ylim()[1])
    _plain(axes)
    return as_picture(figure, metrics[0] if len(metrics) == 1 else metrics[0].removeprefix("train_"))
