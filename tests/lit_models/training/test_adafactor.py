import pytest
import torch
from transformers.optimization import Adafactor as Published

from lit_models.training import adafactor
from lit_models.training.adafactor import Adafactor, StackedAdafactor


def trained(classes, scaled):
    """The weights after two steps with each class, which takes over the state of the one before."""
    torch.manual_seed(0)
    layers = torch.nn.Sequential(*(torch.nn.Linear(5, 5) for _ in range(3)), torch.nn.Linear(5, 3))
    state = None
    for cls in classes:
        optimizer = cls(layers.parameters(), lr=0.1, weight_decay=0.3, scale_parameter=scaled, relative_step=False)
        if state:
            optimizer.load_state_dict(state)
        for first_layer in (1, 0):  # The first layer falls behind in its steps.
            optimizer.zero_grad()
            layers[first_layer:](torch.randn(2, 5)).square().sum().backward()
            optimizer.step()
        state = optimizer.state_dict()
    return layers.state_dict()


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("classes", [[Adafactor] * 3, [StackedAdafactor, Adafactor, StackedAdafactor]])
def test_adafactor_takes_the_steps_of_the_one_in_transformers(classes, scaled, monkeypatch):
    monkeypatch.setattr(adafactor, "_STACKED_NUMBERS", 50)
    torch.testing.assert_close(trained(classes, scaled), trained([Published] * 3, scaled))
