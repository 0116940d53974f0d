import pytest

from tests.datamodules.helpers import HEADER
from tests.support import write_csv


@pytest.mark.slow
def test_many_rows_reach_the_first_step_alike_with_and_without_workers(qna):
    write_csv("rows.csv", [HEADER, *([f"q {n}", f"{n}"] for n in range(66_000))])
    first = [next(iter(qna(num_workers=workers, cache_dir=f"cache{workers}").train_dataloader())) for workers in (0, 2)]
    assert first[0].inputs.ids.tolist() == first[1].inputs.ids.tolist()
    assert len(first[0].examples) == 32
