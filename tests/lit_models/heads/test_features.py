import numpy as np
import pytest

from datamodules.batch import Example
from lit_models.heads import features


class Huge:
    """A split of a billion examples, which counts those that are looked at."""

    def __init__(self, length):
        self.length = length
        self.sized = 0

    def __len__(self):
        return 10**9

    def sizes(self, indices, epoch):
        self.sized += len(indices)
        return np.tile([self.length, 0, 1], (len(indices), 1))

    def take(self, indices, epoch):
        return [Example(np.zeros(1))] * len(indices)


@pytest.mark.parametrize(("length", "classes", "taken"), [(10, 2, 4096), (512, 2, 512), (10, 100_000, 20_000)])
def test_the_sample_is_bounded_whatever_the_data(length, classes, taken):
    examples = Huge(length)
    assert len(features.sample_examples(examples, classes)) == taken
    assert examples.sized <= 20_000
