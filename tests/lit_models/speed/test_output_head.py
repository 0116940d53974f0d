import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.utils._python_dispatch import TorchDispatchMode

from datamodules import TranslationDataModule
from lit_models import Translator
from lit_models.speed import output_head


@pytest.mark.skipif(not output_head._HAVE_LINEAR_CROSS_ENTROPY, reason="torch is too old.")
def test_torchs_chunked_head_gives_the_loss_and_gradients_of_ours(monkeypatch):
    hidden, weight = torch.randn(300, 8, requires_grad=True), torch.randn(50, 8, requires_grad=True)
    head, results = (
        (hidden, weight, torch.randn(1, 50), torch.randint(50, (300,)).index_fill(0, torch.tensor(7), -100)),
        [],
    )
    monkeypatch.setattr(output_head, "_LOGITS_AT_ONCE", 1)
    for devices in ((), ("cpu",)):
        monkeypatch.setattr(output_head, "_HAVE_LINEAR_CROSS_ENTROPY", devices)
        loss = output_head.summed_cross_entropy(*head)
        results.append((loss, *torch.autograd.grad(loss, (hidden, weight))))
    assert "linear_cross_entropy" in type(loss.grad_fn).__name__
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-5)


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


def test_an_aligned_vocabulary_changes_no_loss_gradient_or_prediction(head, monkeypatch):
    hidden, weight, bias, _ = head
    bias.sub_(30).requires_grad_()  # The padding's logits of 0 would now be the largest.
    results = []
    for devices, rows in (((), 50), (("cpu",), 56)):
        monkeypatch.setattr(output_head, "_NEED_ALIGNED_PRODUCTS", devices)
        assert len(output_head._aligned(weight.bfloat16())) == rows
        with torch.autocast("cpu"):
            loss = output_head.summed_cross_entropy(*head, smoothing=0.1)
            evaluated = output_head.losses_and_predictions(*head)
        results.append((loss, evaluated, *torch.autograd.grad(loss, (hidden, weight, bias))))
    torch.testing.assert_close(*results, atol=0.02, rtol=0.02)


@pytest.mark.parametrize("path", ["chunks", "mixed", "compiled", "torch"])
def test_the_z_loss_equals_a_direct_computation(head, path, monkeypatch):
    hidden, weight, bias, labels = head
    bias.requires_grad_()
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: path == "compiled")
    monkeypatch.setattr(output_head, "_HAVE_LINEAR_CROSS_ENTROPY", ("cpu",) if path == "torch" else ())
    smoothing = 0.0 if path == "torch" else 0.1
    with torch.autocast("cpu", enabled=path == "mixed"):
        ours = output_head.summed_cross_entropy(*head, smoothing, z_loss=0.05)
        logits = torch.nn.functional.linear(hidden, weight, bias[0]).float()
    penalty = logits[labels != -100].exp().sum(dim=1).log().square().sum()
    theirs = cross_entropy(logits, labels, reduction="sum", label_smoothing=smoothing) + 0.05 * penalty
    results = [(loss, *torch.autograd.grad(0.3 * loss, (hidden, weight, bias))) for loss in (ours, theirs)]
    torch.testing.assert_close(*results, **({"atol": 0.02, "rtol": 0.02} if path == "mixed" else {}))


def test_evaluation_gives_each_slots_loss_and_guess(head):
    hidden, weight, bias, labels = head
    logits, real = (hidden @ weight.T + bias).detach(), labels != -100
    with torch.no_grad():
        losses, guesses = output_head.losses_and_predictions(*head)
    torch.testing.assert_close(losses[real], cross_entropy(logits, labels, reduction="none")[real])
    assert guesses.tolist() == logits.argmax(dim=1).tolist()


class WidestLogits(TorchDispatchMode):
    """The most rows of any tensor that has a column for each token of the vocabulary."""

    def __init__(self, vocabulary):
        super().__init__()
        self.vocabulary, self.rows = vocabulary, 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        if isinstance(result, torch.Tensor) and result.dim() > 1 and result.shape[-1] == self.vocabulary:
            self.rows = max(self.rows, result.numel() // self.vocabulary)
        return result


def test_with_mbarts_vocabulary_the_logits_of_a_batch_are_never_whole(models):
    module = Translator(models["mbart25"], from_scratch=True, config_overrides={"vocab_size": 250_027})
    data = TranslationDataModule(train="sample:translation", global_batch_size=20)
    data.connect(module, "fit")
    data.load("fit")
    module.configure_model()
    batch = next(iter(data.train_dataloader()))
    with WidestLogits(250_027) as watched:
        module.training_loss(batch).backward()
        with torch.no_grad():
            module.evaluate_batch(batch)
    assert 32 < watched.rows <= 128 < batch.step_targets / 2
