import pytest
import torch
from transformers.optimization import Adafactor as Published

from lit_models.training.adafactor import Adafactor


@pytest.mark.parametrize("scaled", [False, True])
def test_adafactor_takes_the_steps_of_the_one_in_transformers(scaled):
    results = []
    for cls in (Adafactor, Published):
        torch.manual_seed(0)
        layer = torch.nn.Linear(5, 3)
        optimizer = cls(layer.parameters(), lr=0.1, weight_decay=0.3, scale_parameter=scaled, relative_step=False)
        for _ in range(4):
            layer(torch.randn(2, 5)).square().sum().backward()
            optimizer.step()
        results.append(layer.state_dict())
    torch.testing.assert_close(*results)
