import os
import select
import termios
from contextlib import redirect_stderr
from types import SimpleNamespace

import pytest

from lit_runner import bar
from lit_runner.bar import Bar
from tests.lit_runner.terminal import terminal


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(bar, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


@pytest.mark.parametrize(
    ("seconds", "text"), [(0.2, "1 s"), (89, "89 s"), (150.1, "3 min"), (3590, "1 h 0 min"), (9000, "2 h 30 min")]
)
def test_durations(seconds, text):
    assert bar.duration(seconds) == text


def test_a_slow_first_step_is_not_expected_again(clock):
    progress = Bar("Training", total=12)
    clock.now = 600
    progress.move_to(1)
    assert progress.time_left() is None
    clock.now = 602
    progress.move_to(2)
    assert progress.time_left() == "20 s"


def test_each_run_that_lies_ahead_adds_the_time_to_set_one_up(clock):
    progress = Bar("Fold", total=3)
    for run, expected in enumerate(["40 s", "20 s", None]):
        progress.begin_stretch(run)
        progress.stretches_ahead = 2 - run
        clock.now += 10
        progress.move_to(run)
        clock.now += 10
        progress.move_to(run + 1)
        assert progress.time_left() == expected


def test_a_time_limit_caps_the_time_left(clock):
    progress = Bar("Training")
    progress.deadline = 70
    clock.now = 10
    assert progress.time_left() == "60 s"


def test_a_log_gets_a_few_plain_lines_in_an_hour(clock, capsys):
    progress = Bar("Training", total=3600)
    for second in range(1, 3601):
        clock.now = second
        progress.move_to(second)
        if progress.is_due():
            progress.show(["epoch 1"])
    lines = capsys.readouterr().err.split("\n")[:-1]
    assert len(lines) == 10
    assert lines[2] == "Training: 3%, 58 min left, epoch 1"


@pytest.mark.parametrize(("columns", "has_room"), [(0, True), (40, False), (200, True)])
def test_it_fits_a_real_terminal_of_any_width_even_one_that_reports_none(columns, has_room):
    reading_end, writing_end = os.openpty()
    termios.tcsetwinsize(writing_end, (0 if columns == 0 else 24, columns))
    with open(reading_end, "rb", buffering=0) as reader, open(writing_end, "w") as writer, redirect_stderr(writer):
        progress = Bar("Training", total=4)
        progress.move_to(2)
        progress.redraw(["loss 0.250", "step 2 of 4"])
        progress.close()
        writer.flush()
        written = b""
        while select.select([reader], [], [], 0.05)[0]:
            written += reader.read(4096)
    (line,) = [state for state in written.decode().split("\r") if "50%" in state]
    assert line.endswith("loss 0.250, step 2 of 4" if has_room else "loss 0.250")


def test_batches_are_counted_by_their_items_and_leave_nothing_behind(monkeypatch):
    monkeypatch.setattr(bar, "_SECONDS_BETWEEN_REDRAWS", 0)
    with terminal() as shown, bar.status("Starting"):
        assert shown.screen == ["Starting ..."]
    assert shown.screen == []
    with terminal() as shown:
        assert list(bar.counted("Predicting", ["abc", "d"], total=4)) == ["abc", "d"]
    assert any(state.startswith("Predicting  75%") for state in shown.drawn)
    assert shown.screen == []
