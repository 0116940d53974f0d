"""Head specialization as something to look at."""

import json
import logging
import math
from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from callbacks import atomic
from lit_models import ModelError, Seq2SeqModule
from lit_models.metrics.evaluation import is_real_evaluation
from lit_models.metrics.specialization import HeadSummary, active_heads

log = logging.getLogger(__name__)

DISTANCE_LABEL = "L1 distance between two maps"
_MAX_TICKS = 16


def _labelled_heads(heads: int) -> range:
    return range(0, heads, math.ceil(heads / _MAX_TICKS))


def draw_distances(axes: Any, distances: Tensor) -> Any:
    """Draw the distances between all maps by head index, and return the image. Masked heads stay white.

    The colours span all possible distances, so that any two pictures compare.
    """
    layers, heads = distances.shape[:2]
    is_active = active_heads(distances).T.flatten()
    by_head_then_layer = distances.permute(1, 0, 3, 2).reshape(heads * layers, -1).clone()
    by_head_then_layer.fill_diagonal_(math.nan)
    by_head_then_layer[~is_active] = math.nan
    by_head_then_layer[:, ~is_active] = math.nan
    image = axes.imshow(by_head_then_layer.numpy(), interpolation="nearest", vmin=0, vmax=2)

    labelled = _labelled_heads(heads)
    centres = [head * layers + (layers - 1) / 2 for head in labelled]
    axes.set(xticks=centres, yticks=centres, xticklabels=labelled, yticklabels=labelled)
    for edge in range(1, heads):
        axes.axhline(edge * layers - 0.5, color="white", linewidth=0.6)
        axes.axvline(edge * layers - 0.5, color="white", linewidth=0.6)
    return image


def heat_map_figure(summary: HeadSummary, title: str) -> Any:
    """Draw the distances beside each index's metric. Specialised heads make dark blocks on the diagonal."""
    from matplotlib.figure import Figure

    layers, heads = summary.distances.shape[:2]
    figure = Figure(figsize=(10, 5.4), dpi=110, layout="constrained")
    matrix, bars = figure.subplots(1, 2, width_ratios=(5, 3))
    image = draw_distances(matrix, summary.distances)
    figure.colorbar(image, label=DISTANCE_LABEL, shrink=0.85)
    axis = f"head index (within each block, layers 0 to {layers - 1})"
    matrix.set(xlabel=axis, ylabel=axis)

    bars.barh(range(heads), summary.by_head.numpy(), color="#31688e")
    bars.axvline(1, color="grey", linestyle="--")
    bars.set(yticks=_labelled_heads(heads), ylim=(heads - 0.5, -0.5), ylabel="head index")
    bars.set_xlabel("metric (1: no pattern; lower: specialised)")
    figure.suptitle(f"{title}: specialization {summary.value:.3f}", parse_math=False)
    return figure


def save_figure(figure: Any, path: Path) -> None:
    """Write a figure as a PNG file."""
    with atomic.replacing(path) as file:
        figure.savefig(file, format="png")


def save_summary(summary: HeadSummary, stem: Path, title: str) -> Path:
    """Write the numbers as `stem.json` and the heat map as `stem.png`, whose path is returned."""
    atomic.write_text(stem.with_suffix(".json"), json.dumps(summary.as_stored()))
    save_figure(heat_map_figure(summary, title), stem.with_suffix(".png"))
    return stem.with_suffix(".png")


class Specialization(Callback):
    """Logs how specialised the attention heads of a T5's encoder are at each validation, and draws a heat map.

    If the module does not measure its heads by itself, this callback turns that on. The module then also logs
    `train_specialization_metric` and `eval_specialization_metric`.

    Attributes:
        test_name: The name for the files of a validation outside `fit`. By default it is `validate-step-N`, so that
            they do not replace the files of the training.
    """

    def __init__(self, examples: int = 4, dirpath: str | Path | None = None) -> None:
        """The heat maps go to a folder, and to every logger that takes images.

        Args:
            examples: How many examples to average over. A module that measures its heads by itself uses its own number.
            dirpath: The folder for the files. By default it is `specialization` in the trainer's `default_root_dir`.
        """
        if examples < 1:
            raise ModelError(f"The Specialization callback needs at least 1 example, not {examples}.")
        self.examples = examples
        self.dirpath = dirpath
        self.test_name: str | None = None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if not isinstance(pl_module, Seq2SeqModule):
            raise ModelError("The Specialization callback needs a T5 module.")
        if pl_module.head_meter is None and not pl_module.spec.measures_heads:
            pl_module.watch_heads(self.examples)

    def on_validation_end(self, trainer: Trainer, pl_module: Seq2SeqModule) -> None:
        meter = pl_module.head_meter
        if meter is None or meter.summary is None or not is_real_evaluation(trainer):
            return
        summary = meter.summary
        step = pl_module.steps.done(trainer)
        by_head = {f"eval_specialization_head_{head}": value for head, value in summary.measured_heads.items()}
        pl_module.steps.report(trainer, by_head)
        if not trainer.is_global_zero:
            return
        folder = Path(self.dirpath or Path(trainer.default_root_dir) / "specialization")
        name = f"step-{step}" if trainer.state.fn == "fit" else self.test_name or f"validate-step-{step}"
        try:
            picture = save_summary(summary, folder / name, f"Step {step:,}")
            for logger in trainer.loggers:
                if hasattr(logger, "log_image"):
                    logger.log_image("specialization_heat_map", [str(picture)], step=step)
        except Exception as error:  # A picture is not worth a run.
            log.warning("Could not draw the specialization heat map: %s", error)
