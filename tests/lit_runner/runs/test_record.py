import re
from dataclasses import fields

import pytest

from lit_models.metrics.verdict import Verdict
from lit_runner.runs import record


def test_a_stored_verdict_has_the_fields_of_a_verdict():
    assert list(record.StoredVerdict.__annotations__) == [field.name for field in fields(Verdict)]


@pytest.mark.parametrize(
    "name", ["RunRecord", "BestScore", "StoredVerdict", "Baseline", "CrossValidation", "SeedScores", "Trial", "Tuning"]
)
def test_each_field_of_a_runs_record_is_described(name):
    cls = getattr(record, name)
    described = re.findall(r"^ +(\w+): ", cls.__doc__.partition("Attributes:")[2], re.MULTILINE)
    assert described == list(cls.__annotations__)
