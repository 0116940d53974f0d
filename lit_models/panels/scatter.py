"""Predicted numbers against their targets."""

from typing import Any

from lit_models.panels.base import Panel, sampling_key

_MAX_POINTS = 2000


class ScatterPanel(Panel):
    """Plots a regressor's predictions against their targets. A row is `[example's index, target, prediction]`."""

    key = "scatter"
    title = "Predictions against targets"
    image = "scatter_plot"

    @classmethod
    def row(cls, record: dict[str, Any]) -> list[Any]:
        return [record["index"], record["target"], record["prediction"]]

    @classmethod
    def merged(cls, rows: list[list[Any]]) -> list[list[Any]]:
        """Sample a large split, so that each validation plots the same examples."""
        shuffled = sorted(rows, key=lambda row: sampling_key(index=row[0]))
        return sorted(shuffled[:_MAX_POINTS])

    def figure(self) -> Any:
        from matplotlib.figure import Figure

        targets = [target for _, target, _ in self.rows]
        predictions = [prediction for _, _, prediction in self.rows]
        figure = Figure(figsize=(5, 5), dpi=110, layout="constrained")
        axes = figure.subplots()
        opacity = min(0.8, 10 / len(targets) ** 0.5)
        axes.scatter(targets, predictions, s=14, alpha=opacity, linewidths=0, color="#0072b2")
        diagonal = [min(targets + predictions), max(targets + predictions)]
        axes.plot(diagonal, diagonal, "--", color="grey", linewidth=1, label="exactly right")
        axes.set(xlabel="target", ylabel="predicted", title=f"{len(targets):,} examples")
        axes.legend(frameon=False, loc="upper left")
        axes.grid(color="#ececec")
        axes.set_axisbelow(True)
        axes.spines[:].set_visible(False)
        return figure
