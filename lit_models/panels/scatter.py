"""Predicted numbers against their targets."""

import zlib
from typing import Any

from lit_models.panels.base import Panel

_MOST_POINTS = 2000


class ScatterPanel(Panel):
    """Its rows are an example's index, its target and its prediction."""

    key, title, image = "scatter", "Predictions against targets", "scatter_plot"

    @classmethod
    def row(cls, record: dict[str, Any]) -> list[Any]:
        return [record["index"], record["target"], record["prediction"]]

    @classmethod
    def merged(cls, rows: list[list[Any]]) -> list[list[Any]]:
        """Of a large split, the same scattered examples at each validation."""
        return sorted(sorted(rows, key=lambda row: zlib.crc32(row[0].to_bytes(8)))[:_MOST_POINTS])

    def figure(self) -> Any:
        from matplotlib.figure import Figure

        _, targets, predictions = zip(*self.rows, strict=True)
        figure = Figure(figsize=(5, 5), dpi=110, layout="constrained")
        axes = figure.subplots()
        axes.scatter(
            targets, predictions, s=14, alpha=min(0.8, 10 / len(targets) ** 0.5), linewidths=0, color="#0072b2"
        )
        ends = [min(*targets, *predictions), max(*targets, *predictions)]
        axes.plot(ends, ends, "--", color="grey", linewidth=1, label="exactly right")
        axes.set(xlabel="target", ylabel="predicted", title=f"{len(targets):,} examples")
        axes.legend(frameon=False, loc="upper left")
        axes.grid(color="#ececec")
        axes.set_axisbelow(True)
        axes.spines[:].set_visible(False)
        return figure
