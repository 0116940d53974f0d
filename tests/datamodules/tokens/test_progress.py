import logging

from datamodules.tokens import progress


def test_a_log_gets_plain_lines_in_place_of_a_bar(caplog, capsys, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    with caplog.at_level(logging.INFO, logger="datamodules"):
        assert list(progress.with_progress(["a", "b"], "train")) == ["a", "b"]
    assert caplog.messages[-1] == "Tokenising train: 1 rows so far"
    assert capsys.readouterr().err == ""
