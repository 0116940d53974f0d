import pytest
import torch

from lit_models.architectures.masks import segment_mask, sliding_window
from lit_models.speed import host_attention, host_dropout
from lit_models.speed.blocks import example_blocks
from tests.support import logged, run, task


@pytest.mark.parametrize("name", ["t5", "bert"])
def test_host_attention_is_the_same_for_any_number_of_rows_at_once(monkeypatch, name):
    monkeypatch.setattr(host_dropout, "draw", lambda shape, _: (torch.ones(shape, dtype=torch.uint8), 1))
    tensors = [torch.randn(5, 2, length, 4, requires_grad=True) for length in (3, 6, 6)]
    bias = torch.randn(1, 2, 3, 6, requires_grad=True) if name == "t5" else None
    mask, slopes, leaves = torch.randn(5, 1, 3, 6), torch.randn(5, 3, 2, 4), [*tensors, bias][: 4 - (bias is None)]
    expected = torch.nn.functional.scaled_dot_product_attention(*tensors, mask + (0 if bias is None else bias))
    expected = expected.transpose(1, 2)
    gradients = torch.autograd.grad(expected, leaves, slopes)
    for rows in (1, 2, 5):
        monkeypatch.setattr(host_attention, "_WEIGHTS_AT_ONCE", rows * 2 * 3 * 6)
        output, _ = host_attention._attend(None, *tensors, mask, dropout=0.5, position_bias=bias)
        torch.testing.assert_close((output, *torch.autograd.grad(output, leaves, slopes)), (expected, *gradients))


def test_host_attention_shares_keys_between_heads_as_sdpa_does(monkeypatch):
    monkeypatch.setattr(host_dropout, "draw", lambda shape, _: (torch.ones(shape, dtype=torch.uint8), 1))
    tensors, mask = [torch.randn(5, heads, 3, 4) for heads in (6, 2, 2)], torch.randn(5, 1, 3, 3)
    expected = torch.nn.functional.scaled_dot_product_attention(*tensors, mask, enable_gqa=True)
    output, _ = host_attention._attend(None, *tensors, mask, dropout=0.5)
    torch.testing.assert_close(output, expected.transpose(1, 2))


@pytest.mark.parametrize("name", ["qna", "classification", "translation"])
def test_host_attention_equals_sdpa_when_it_drops_nothing(models, monkeypatch, name):
    draws = []
    monkeypatch.setattr(
        host_dropout, "draw", lambda shape, _: (draws.append(len(shape)) or torch.ones(shape, dtype=torch.uint8), 1)
    )
    monkeypatch.setattr(torch.nn.functional, "dropout", lambda values, *_, **__: values)
    for folder, rate in (("ours", 0.5), ("stock", 0.0)):
        run("fit", *task(name, models, run_dir=folder, model__dropout=rate, trainer__max_steps=1))
    assert draws
    for metric in ("train_loss", "grad_norm"):
        assert logged("ours", metric) == pytest.approx(logged("stock", metric), rel=1e-5)


def test_host_attention_has_the_gradients_of_its_own_output():
    def attend(*tensors):
        torch.manual_seed(0)
        return host_attention._Attention.apply(*tensors, 0.3)

    shapes = [(2, 3, 4), (2, 5, 4), (2, 5, 4), (2, 3, 5)]
    assert torch.autograd.gradcheck(
        attend, [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    )


@pytest.mark.parametrize("kind", ["self", "causal", "cross"])
def test_attending_by_blocks_changes_no_output_or_gradient(kind):
    keys = torch.tensor([[1] * 100 + [2] * 130 + [3] * 60 + [0] * 10, [4] * 140 + [5] * 160])
    queries = keys[:, ::10] if kind == "cross" else keys
    mask, results = segment_mask(queries, keys, torch.float64, causal=kind == "causal"), []
    shapes = (2, 3, queries.shape[1], 4), (2, 3, 300, 4), (2, 3, 300, 4), (1, 3, queries.shape[1], 300)
    query, key, value, bias = parts = [torch.randn(each, dtype=torch.float64, requires_grad=True) for each in shapes]
    assert len(example_blocks(mask, query.shape)) == 6
    for attend in (host_attention._attend_by_blocks, host_attention._attend_by_rows):
        output = attend(query, key, value, mask, bias, 0.0)
        results.append([output, *torch.autograd.grad(output.sin().sum(), parts)])
    torch.testing.assert_close(*results)
    assert not example_blocks(sliding_window(mask, 20), query.shape) or kind == "cross"
