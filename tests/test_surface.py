"""Whatever a release offered is still there. The stored runs' tests hold the metric names and the responses."""

import json
from pathlib import Path

import pytest

from tests.support import TASKS
from tests.surface import resolve, surface

RELEASES = sorted((Path(__file__).parent / "stored").glob("surface-*.json"))
# Defaults that have changed without changing any stored run's result.
NEW_DEFAULTS = {"num_workers", "non_blocking", "val_fraction"}


@pytest.fixture(scope="module")
def today():
    return surface(TASKS)


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_names_arguments_and_flags_are_kept(today, release):
    released = json.loads(release.read_text())
    for command, flags in released["flags"].items():
        assert flags and set(flags) <= set(today["flags"][command]), command
    for path, members in released["names"].items():
        ours = today["names"][path]
        assert [name for name in members if name not in ours and not hasattr(resolve(path), name)] == [], path
        for name, parameters in members.items():
            if parameters and ours.get(name):
                old = [each for each in parameters if each[0] != "kwargs"]
                assert [each[0] for each in ours[name][: len(old)]] == [each[0] for each in old], (path, name)
                assert all(each in ours[name] for each in old if each[1] and each[0] not in NEW_DEFAULTS), (path, name)
                assert all(default or new in ("args", "kwargs") for new, default in ours[name][len(old) :]), (
                    path,
                    name,
                )
