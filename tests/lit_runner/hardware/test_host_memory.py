import os
import platform

import pytest

from tests.support import finish, run, spawn, task

FAULTS_OF_A_SECOND_BUFFER = """
import resource
from lit_runner.hardware.host_memory import keep_freed_memory
keep_freed_memory()
len(b"x" * 2**24)
before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
len(b"x" * 2**24)
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Other allocators are left as they are.")
def test_freed_memory_is_reused_unless_the_user_has_tuned_the_allocator(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("MALLOC_", "GLIBC_TUNABLES"))]:
        monkeypatch.delenv(name)
    ours, theirs = (
        int(finish(spawn("-c", FAULTS_OF_A_SECOND_BUFFER, env=env))) for env in ({}, {"MALLOC_MMAP_MAX_": "65536"})
    )
    assert ours < 8 <= theirs


def test_training_on_the_cpu_keeps_freed_memory(models, monkeypatch):
    calls = []
    monkeypatch.setattr("lit_runner.commands.fit.keep_freed_memory", lambda: calls.append(True))
    run("fit", *task("classification", models, trainer__max_steps=1))
    assert calls
