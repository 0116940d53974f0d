"""The tasks that come with the program, known by their configs. This loads no library."""

from pathlib import Path


def task_names() -> list[str]:
    """Return the names of the bundled task configs."""
    package = Path(__file__).parent
    in_a_wheel = package.glob("configs/*.yaml")
    in_a_checkout = package.parent.glob("configs/*.yaml")
    return sorted(path.stem for path in (*in_a_wheel, *in_a_checkout))
