"""`dashboard`: save a task's workspace in a W&B project."""

from importlib.util import find_spec

from lit_runner import console
from lit_runner.commands.parser import CommandParser, import_own_module
from lit_runner.errors import UsageError
from lit_runner.loggers.wandb import has_key
from lit_runner.loggers.workspace import build_workspace, task_specs


def run(command: str, args: list[str]) -> None:
    parser = CommandParser(command, "Save a W&B workspace with a task's progress, quality, speed and samples.")
    task_names = ", ".join(task_specs())
    parser.add_argument(
        "task", help=f"The task whose scores and pictures the workspace shows. It is one of {task_names}."
    )
    parser.add_argument("--entity", required=True, help="The W&B user or team that owns the project.")
    parser.add_argument(
        "--project", default="lit-text", help="The W&B project to save the workspace in. It must exist already."
    )
    parser.add_argument(
        "--name", default=None, help="The name of the saved view. By default it is `lit-text` followed by the task."
    )
    parser.add_argument(
        "--module",
        default=None,
        help="The name of a Python module to import first. It is needed only for a task that you have written "
        "yourself.",
    )
    options = parser.parse_args(args)
    import_own_module(options.module)
    if options.task not in task_specs():
        raise UsageError(f"There is no task {options.task!r}. Choose from {', '.join(task_specs())}.")
    if not find_spec("wandb_workspaces"):
        raise UsageError("dashboard needs a package: pip install wandb-workspaces.")
    if not has_key():
        raise UsageError("A workspace is saved on W&B's server, which needs an API key. Run wandb login.")
    view_name = options.name or f"lit-text {options.task}"
    try:
        workspace = build_workspace(options.task, options.entity, options.project, view_name)
        workspace.save()
    except Exception as error:  # The client and the network each raise their own errors.
        cause = " ".join(str(error).split())[:300]
        raise UsageError(f"W&B did not save the workspace ({cause}). Check --entity and --project.") from None
    console.say(f"Workspace: {workspace.url}")
