import torch
from lightning.pytorch.strategies import SingleDeviceStrategy

from lit_models.metrics import Ratio, take


def test_scores_are_gathered_by_a_strategy_that_has_no_process_group():
    class Twins(SingleDeviceStrategy):
        """Gathers by its own means, as Lightning's XLA strategy does."""

        def all_gather(self, tensor, *_):
            return torch.stack([tensor, tensor + 1])

    strategy, metric = Twins(), Ratio()
    strategy.world_size = 2
    metric.update(2.0, 1)
    assert take(metric, strategy) == torch.tensor(5 / 3)
