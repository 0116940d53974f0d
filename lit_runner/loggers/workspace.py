"""A W&B workspace for each task: progress, quality, speed and samples."""

from typing import Any

STEP = "trainer/global_step"
QUALITY = {
    "qna": ["eval_exact_match", "eval_f1", "eval_strict_match"],
    "mlm": ["eval_acc", "eval_specialization_metric", "train_specialization_metric"],
    "classification": ["eval_acc", "eval_f1", "eval_mcc"],
    "translation": ["eval_bleu", "eval_chrf"],
}
_SPEED = ["examples_per_second", "tokens_per_second", "padding_fraction", "peak_memory_gib"]
_TABLES = {"classification": ["class_scores"]}
_IMAGES = {"classification": ["confusion_matrix"], "mlm": ["specialization_heat_map"]}


def build_workspace(task: str, entity: str, project: str, name: str) -> Any:
    """The workspace, not yet saved."""
    from wandb_workspaces import workspaces
    from wandb_workspaces.reports import v2 as panels

    def lines(*metrics: str) -> Any:
        return panels.LinePlot(title=", ".join(metrics), x=STEP, y=list(metrics), title_x="step")

    sections = {
        "Progress": [lines("train_loss", "eval_loss"), lines("learning_rate"), lines("grad_norm")],
        "Quality": [lines(metric) for metric in QUALITY[task]],
        "Speed": [lines(metric) for metric in _SPEED],
        "Samples": [
            *(panels.WeavePanelSummaryTable(table_name=table) for table in ["samples", *_TABLES.get(task, [])]),
            *(panels.MediaBrowser(title=image, media_keys=[image]) for image in _IMAGES.get(task, [])),
        ],
    }
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name=name,
        sections=[workspaces.Section(name=title, panels=each, is_open=True) for title, each in sections.items()],
        settings=workspaces.WorkspaceSettings(x_axis=STEP),
    )
