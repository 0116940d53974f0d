"""Whatever a release has documented is still there. The stored runs' tests hold the metric names and the responses."""

import json
from pathlib import Path

import pytest

from tests.support import TASKS
from tests.surface import surface

RELEASES = sorted((Path(__file__).parent / "stored").glob("surface-*.json"))
# Defaults that have changed without changing any stored run's result.
NEW_DEFAULTS = {"batch_size", "num_workers", "val_fraction"}


@pytest.fixture(scope="module")
def today():
    return surface(TASKS)


def takes_the_same_calls(released, current):
    """Return whether the old parameters are still first, with their defaults, and every new one is optional."""
    released = [parameter for parameter in released if parameter[0] != "kwargs"]
    kept, added = current[: len(released)], current[len(released) :]
    if [name for name, _ in kept] != [name for name, _ in released]:
        return False
    same_defaults = all(
        old == new or not old[1] or old[0] in NEW_DEFAULTS for old, new in zip(released, kept, strict=True)
    )
    return same_defaults and all(default or name in ("args", "kwargs") for name, default in added)


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_names_arguments_and_flags_are_kept(today, release):
    released = json.loads(release.read_text())
    for command, flags in released["flags"].items():
        assert flags and set(flags) <= set(today["flags"][command]), command
    for path, members in released["names"].items():
        for name, parameters in members.items():
            assert name in today["names"][path], (path, name)
            if parameters:
                current = today["names"][path][name]
                # Earlier releases named the parameters that this class now hands to its base as *args.
                if (path, name) == ("lit_models.EncoderModule", "__init__") and ["args", None] not in parameters:
                    assert [each for each, _ in current[:3]] == ["self", "pretrained", "args"]
                    current = today["names"]["lit_models.TextModule"][name]
                assert takes_the_same_calls(parameters, current), (path, name)
