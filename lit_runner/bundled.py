"""The tasks that come with the program, known by their configs. This loads no library."""

from pathlib import Path


def task_names() -> list[str]:
    """The configs are inside this package in a wheel, and beside it in a checkout."""
    return sorted(path.stem for folder in Path(__file__).parents[:2] for path in folder.glob("configs/*.yaml"))
