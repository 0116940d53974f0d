"""A W&B workspace for each task: progress, quality, speed and samples."""

from typing import Any

from datamodules.subclasses import import_modules, subclasses
from lit_models import Task, TextModule

STEP = "trainer/global_step"
_SPEED = ["examples_per_second", "tokens_per_second", "padding_fraction", "peak_memory_gib"]


def task_specs() -> dict[str, Task]:
    """The tasks that have been imported, by name."""
    import_modules("lit_models")
    return {each.spec.name: each.spec for each in subclasses(TextModule) if each.spec.scores}


def build_workspace(task: str, entity: str, project: str, name: str) -> Any:
    """The workspace, not yet saved."""
    from wandb_workspaces import workspaces
    from wandb_workspaces.reports import v2 as panels

    def lines(*metrics: str) -> Any:
        return panels.LinePlot(title=", ".join(metrics), x=STEP, y=list(metrics), title_x="step")

    spec = task_specs()[task]
    scores = [f"eval_{name}" for name in spec.scores if name != "loss"]
    scores += ["eval_specialization_metric", "train_specialization_metric"] * spec.measures_heads
    tables = ["samples", *(name for panel in spec.panels for name in panel.table_names)]
    images = [panel.image for panel in spec.panels] + ["specialization_heat_map"] * spec.measures_heads
    sections = {
        "Progress": [lines("train_loss", "eval_loss"), lines("learning_rate"), lines("grad_norm")],
        "Quality": [lines(metric) for metric in scores],
        "Speed": [lines(metric) for metric in _SPEED],
        "Samples": [
            *(panels.WeavePanelSummaryTable(table_name=table) for table in tables),
            *(panels.MediaBrowser(title=image, media_keys=[image]) for image in images),
        ],
    }
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name=name,
        sections=[workspaces.Section(name=title, panels=each, is_open=True) for title, each in sections.items()],
        settings=workspaces.WorkspaceSettings(x_axis=STEP),
    )
