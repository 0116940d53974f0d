from urllib.request import Request, urlopen

import pytest
from prometheus_client.parser import text_string_to_metric_families

from lit_models import BertClassifier
from lit_models.handlers.predictor import Predictor
from lit_runner.deploy.server import Limits, build_app
from tests.support import post, serving


@pytest.fixture(scope="module")
def folder(models, tmp_path_factory):
    path = tmp_path_factory.mktemp("served")
    BertClassifier(models["bert"], label_names=["a", "b", "c"]).save_pretrained(path)
    return path


def test_an_operator_gets_metrics_and_a_description_with_the_key(folder):
    predictor = Predictor(folder)
    del predictor.settings["windowing"]
    with serving(build_app(predictor, Limits(), "key")) as port:
        statuses = [post(port, body, x_api_key="key")[0] for body in (["a", "b", "river " * 999], "a", [])]
        assert statuses == [200, 200, 400]
        assert [post(port, b"", path, "GET")[0] for path in ("/metrics", "/openapi.json")] == [401, 401]
        assert "/invocations" in post(port, b"", "/openapi.json", "GET", x_api_key="key")[1]["paths"]
        with urlopen(Request(f"http://127.0.0.1:{port}/metrics", headers={"X-API-Key": "key"})) as response:
            families = list(text_string_to_metric_families(response.read().decode()))
    found = {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}
    assert [found["lit_text_requests_total", status] for status in ("200", "400")] == [2, 1]
    names = (
        "request_duration_seconds_count",
        "batch_size_sum",
        "batch_size_count",
        "queue_requests",
        "truncated_inputs_total",
    )
    assert [found[f"lit_text_{name}",] for name in names] == [3, 4, 2, 0, 1]
