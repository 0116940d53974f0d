"""The real client in online mode, against a server on loopback that fails."""

import threading
import time
from pathlib import Path

import pytest
import wandb
from lightning import Callback

from lit_runner.loggers import wandb as ours
from lit_runner.loggers.wandb_service import ServiceLog
from tests.support import record_of, run, task, with_callback
from tests.wandb_file import OfflineRun
from tests.wandb_server import WandbServer


@pytest.fixture
def server(offline_wandb, monkeypatch):
    wandb.teardown()  # wandb reads the environment only once.
    server = WandbServer()
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    monkeypatch.setenv("WANDB_BASE_URL", server.url)
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    # An online run would probe the machine, and ask a cloud's metadata service.
    monkeypatch.setenv("WANDB_X_STATS_COREWEAVE_METADATA_BASE_URL", server.url)
    for probe in ("STATS", "META", "MACHINE_INFO"):
        monkeypatch.setenv(f"WANDB_X_DISABLE_{probe}", "true")
    settings = wandb.setup().settings
    assert settings.x_disable_stats and settings.x_disable_meta and settings.x_disable_machine_info
    assert settings.base_url == settings.x_stats_coreweave_metadata_base_url == server.url

    monkeypatch.setattr(wandb.Api, "_HTTP_TIMEOUT", 2)
    monkeypatch.setattr(Outage, "server", server)
    threading.Thread(target=server.serve_forever).start()
    yield server
    wandb.teardown()
    server.shutdown()
    server.server_close()


class Outage(Callback):
    """Has the server fail during the first validation."""

    server = None

    def on_train_batch_start(self, trainer, *_):
        self.server.status = 503 if trainer.global_step == 9 else 200


def start(run_id="ours"):
    return ours.start_wandb(ours.WandbOptions(), Path.cwd(), name="run", run_id=run_id, config={})


@pytest.mark.parametrize("status", [401, 503])
def test_a_failed_start_logs_offline_under_the_same_id(server, models, capsys, monkeypatch, status):
    monkeypatch.setattr(ours, "_ONLINE_TIMEOUT_SECONDS", 2)
    server.status = status
    run("fit", *task("qna", models, trainer__max_steps=2))
    assert "W&B cannot be reached" in capsys.readouterr().err
    offline = OfflineRun(Path("run"))
    assert offline.starts[0].run_id == record_of()["id"]
    assert offline.steps("train_loss") == [1, 2]


def test_a_failed_start_spares_the_users_run_and_the_next_start_goes_online(server, monkeypatch):
    with wandb.init(id="users") as users_run:
        server.status = 503
        with monkeypatch.context() as patch:
            patch.setattr(ours, "_ONLINE_TIMEOUT_SECONDS", 1)
            first = start("first")
        first.close(None)
        server.status = 200
        second = start("second")
        second.close(None)
        assert (first.experiment.offline, second.experiment.offline) == (True, False)
        assert start("users") is None
        users_run.log({"own": 1, "trainer/global_step": 7})
    assert server.steps("own") == [7]


@pytest.mark.report
@pytest.mark.parametrize(("pause", "table_steps"), [(0, [20]), (600, [])])
def test_an_outage_at_the_first_table_loses_no_metric(server, models, capsys, monkeypatch, pause, table_steps):
    monkeypatch.setattr("lit_runner.loggers.wandb_logger._TABLE_PAUSE_SECONDS", pause)
    run("fit", *task("classification", models), with_callback(Outage))
    assert capsys.readouterr().err.count("W&B failed") == 1
    assert server.steps("train_loss") == list(range(1, 21))
    assert server.steps("eval_loss") == [10, 20]
    assert server.steps("class_scores") == table_steps
    assert "class_scores" in server.summary


def test_a_key_that_is_refused_at_the_end_is_reported(server, caplog):
    logger = start()
    server.status = 401
    logger.log_metrics({"loss": 1}, step=1)
    logger.close(None)
    assert caplog.text.count("W&B has refused the API key (401 Unauthorized)") == 1
    assert Path(caplog.messages[-1].partition("wandb sync ")[2], "run-ours.wandb").exists()


@pytest.mark.slow
def test_a_key_that_is_revoked_is_reported_while_the_run_goes_on(server, caplog):
    logger = start()
    server.status = 401
    deadline = time.monotonic() + 60  # The service uploads every 15 seconds.
    while "refused the API key" not in caplog.text:
        assert time.monotonic() < deadline
        logger.log_metrics({"loss": 1}, step=1)
        time.sleep(0.2)
    logger.close(None)
    assert caplog.text.count("refused the API key") == 1


def test_a_refusal_is_read_once_and_only_when_its_line_is_whole():
    path = Path("service.log")
    service_log = ServiceLog(path)
    assert service_log.new_refusal() is None
    path.write_text("filestream: fatal error: failed to upload: 403 For")
    assert service_log.new_refusal() is None
    path.write_text("filestream: fatal error: failed to upload: 403 Forbidden\n")
    assert service_log.new_refusal() == "403 Forbidden"
    assert service_log.new_refusal() is None
