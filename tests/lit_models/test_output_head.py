import pytest
import torch
from torch.nn.functional import cross_entropy
from transformers.optimization import Adafactor as Published

from lit_models.speed import output_head
from lit_models.training.adafactor import Adafactor


@pytest.fixture
def head(monkeypatch):
    monkeypatch.setattr(output_head, "_FEWEST_ROWS", 4)
    monkeypatch.setattr(output_head, "_LOGITS_AT_ONCE", 1)
    torch.manual_seed(0)
    labels = torch.randint(50, (14,)).index_fill(0, torch.tensor([0, 7, 13]), -100)
    return torch.randn(14, 8, requires_grad=True), torch.randn(50, 8, requires_grad=True), torch.randn(1, 50), labels


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("smoothing", [0.0, 0.2])
def test_chunks_give_the_loss_and_gradients_of_the_whole(head, smoothing, mixed):
    hidden, weight, bias, labels = head
    with torch.autocast("cpu", enabled=mixed):
        ours = output_head.summed_cross_entropy(*head, smoothing)
        logits = torch.nn.functional.linear(hidden, weight, bias[0]).float()
    theirs = cross_entropy(logits, labels, reduction="sum", label_smoothing=smoothing)
    results = [(loss, *torch.autograd.grad(0.3 * loss, (hidden, weight))) for loss in (ours, theirs)]
    torch.testing.assert_close(*results, **({"atol": 0.02, "rtol": 0.02} if mixed else {}))


def test_evaluation_gives_each_slots_loss_and_guess(head):
    hidden, weight, bias, labels = head
    logits, real = (hidden @ weight.T + bias).detach(), labels != -100
    with torch.no_grad():
        losses, guesses = output_head.losses_and_predictions(*head)
    torch.testing.assert_close(losses[real], cross_entropy(logits, labels, reduction="none")[real])
    assert guesses.tolist() == logits.argmax(dim=1).tolist()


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
