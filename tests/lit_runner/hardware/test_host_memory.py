import os
import platform
from contextlib import nullcontext

import pytest

from tests.support import finish, run, spawn, task

FAULTS_WITHIN_AND_AFTER = """
import resource
from lit_runner.hardware.host_memory import keeping_freed_memory

def faults_of_a_buffer():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    len(b"x" * 2**25)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

with keeping_freed_memory():
    faults_of_a_buffer()
    within = faults_of_a_buffer()
print(within, faults_of_a_buffer())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Other allocators are left as they are.")
@pytest.mark.parametrize(("variable", "reuses"), [("MALLOC_ARENA_MAX", True), ("MALLOC_MMAP_MAX_", False)])
def test_freed_memory_is_reused_until_the_end_unless_the_user_has_tuned_that(monkeypatch, variable, reuses):
    for name in [name for name in os.environ if name.startswith(("MALLOC_", "GLIBC_TUNABLES"))]:
        monkeypatch.delenv(name)
    within, after = map(int, finish(spawn("-c", FAULTS_WITHIN_AND_AFTER, env={variable: "64"})).split())
    assert (within < 8) == reuses
    assert after >= 8  # Even in huge pages, it is 16.


def test_training_on_the_cpu_keeps_freed_memory(models, monkeypatch):
    calls = []
    monkeypatch.setattr("lit_runner.fitting.run.keeping_freed_memory", lambda: nullcontext(calls.append(True)))
    run("fit", *task("classification", models, trainer__max_steps=1))
    assert calls
