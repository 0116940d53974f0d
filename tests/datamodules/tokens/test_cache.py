import os
import threading
from pathlib import Path

import pytest

from tests.datamodules.helpers import (
    texts,
)


@pytest.mark.parametrize("damage", ["half-built", "cut", "no summary"])
def test_the_cache_recovers_from_a_kill(qna, damage):
    expected = texts(qna(), "train")
    entry = next(path for path in Path("cache/tokens").iterdir() if path.is_dir())
    if damage == "half-built":
        entry.rename(entry.with_suffix(".partial"))
    elif damage == "cut":
        os.truncate(entry / "kept.arrow", 500)
    else:
        (entry / "summary.json").write_text("")
    assert texts(qna(), "train") == expected


def test_of_several_runs_at_once_one_builds_the_cache(qna, encoded):
    results = []
    threads = [
        threading.Thread(target=lambda: results.append(len(texts(qna(val_fraction=0), "train")))) for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (results, encoded) == ([200] * 4, [200])
