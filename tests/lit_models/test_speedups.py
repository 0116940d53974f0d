"""What makes a step or a generation quicker leaves its result as it was."""

import pytest
import torch
import transformers as hf
from torch.utils._python_dispatch import TorchDispatchMode

from datamodules import ClassificationDataModule, QnADataModule, TaggingDataModule, TranslationDataModule
from lit_models import BertClassifier, T5QnA, Tagger, Translator
from lit_models.architectures.masks import segment_mask, sliding_window
from lit_models.speed import host_attention, host_dropout
from lit_models.speed.blocks import example_blocks
from lit_models.speed.greedy import _few_row_products, shrinking_greedy
from tests.support import Recorder, logged, run, task, trainer


def test_host_dropout_drops_its_share_keeps_the_mean_and_follows_torchs_seed():
    layer, values = host_dropout.HostDropout(0.1), torch.ones(500, 401, requires_grad=True)
    torch.manual_seed(0)
    first, second = layer(values), layer(values)
    assert float((first == 0).float().mean()) == pytest.approx(0.1, abs=0.003)
    assert float(first.mean()) == pytest.approx(1, abs=0.003)
    assert float(((first == 0) & (second == 0)).float().mean()) == pytest.approx(0.01, abs=0.001)
    assert torch.equal(torch.autograd.grad(first.sum(), values)[0], first)
    torch.manual_seed(0)
    assert torch.equal(layer(values), first)
    assert layer.eval()(values) is values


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


@pytest.mark.parametrize(
    ("module_class", "data_class", "name"),
    [(T5QnA, QnADataModule, "t5"), (BertClassifier, ClassificationDataModule, "bert")],
)
def test_recomputation_draws_the_same_masks(models, module_class, data_class, name):
    gradients = []
    for recomputes in (False, True):
        recorder = Recorder()
        module = module_class(models[name], dropout=0.3, gradient_checkpointing=recomputes)
        trainer(max_steps=1, limit_val_batches=0, callbacks=[recorder]).fit(
            module, data_class(train=f"sample:{module.task}")
        )
        gradients.append(recorder.gradient)
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("name", ["flan", "mbart25"])
def test_finished_sequences_leave_the_batch_and_change_no_token(models, name):
    model, rows = hf.AutoModelForSeq2SeqLM.from_pretrained(models[name]), []
    texts = [f"{'the river ' * count}and the sea {count}" for count in range(12)]
    inputs = hf.AutoTokenizer.from_pretrained(models[name])(texts, padding=True, return_tensors="pt")
    options = {"max_new_tokens": 12, "no_repeat_ngram_size": 1, "decoder_start_token_id": 0}
    # A random model never ends by itself, so tokens that it writes at different steps are made the ends.
    written = model.generate(**inputs, **options)
    options["eos_token_id"] = sorted({int(row[3 + index % 6]) for index, row in enumerate(written[:3])})
    expected = model.generate(**inputs, **options)
    model.get_output_embeddings().register_forward_hook(lambda _, args, logits: rows.append(len(logits)))
    assert torch.equal(model.generate(**inputs, **options, custom_generate=shrinking_greedy), expected)
    assert rows[0] == 12 > rows[-1]


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="Only MKL's products are swapped.")
@pytest.mark.parametrize("name", ["flan", "mbart25"])
def test_swapped_products_give_the_same_logits_and_are_undone(models, name):
    model = hf.AutoModelForSeq2SeqLM.from_pretrained(models[name])
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)  # Fresh biases are 0, and would not show.
    inputs = {"input_ids": torch.randint(3, 99, (4, 40)), "decoder_input_ids": torch.randint(3, 99, (4, 2))}
    with _few_row_products(model):
        swapped = model(**inputs).logits
        assert "forward" in vars(model.lm_head)
    assert "forward" not in vars(model.lm_head)
    torch.testing.assert_close(swapped, model(**inputs).logits, atol=1e-4, rtol=1e-4)


def test_the_loss_and_the_generation_share_one_run_of_the_encoder(models):
    module, runs = T5QnA(models["t5"], max_new_tokens=2), []
    module.model.get_encoder().register_forward_hook(lambda *_: runs.append(True))
    trainer(limit_test_batches=3).test(module, QnADataModule(test="sample:qna", eval_batch_size=4), verbose=False)
    assert len(runs) == 3


def test_host_attention_has_the_gradients_of_its_own_output():
    def attend(*tensors):
        torch.manual_seed(0)
        return host_attention._Attention.apply(*tensors, 0.3)

    shapes = [(2, 3, 4), (2, 5, 4), (2, 5, 4), (2, 3, 5)]
    assert torch.autograd.gradcheck(
        attend, [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    )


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
            module.assess(batch)
    assert 32 < watched.rows <= 128 < batch.step_targets / 2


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


class OwnLoss(Tagger):
    def loss_sum(self, logits, batch, label_smoothing=0.0):
        assert logits.shape[:2] == batch.inputs.ids.shape
        return super().loss_sum(logits, batch, label_smoothing)


@pytest.mark.parametrize("name", ["bert", "distilbert"])
def test_a_taggers_last_layer_skips_what_has_no_tag_and_changes_no_loss(models, name):
    rows, losses = [], []
    for module_class, chunks in ((Tagger, 0), (OwnLoss, 0), (Tagger, 1)):
        module = module_class(models[name], config_overrides={"chunk_size_feed_forward": chunks}).eval()
        data = TaggingDataModule(train="sample:tagging")
        data.prepare(module, "fit")
        batch, layer = next(iter(data.train_dataloader())), module.architecture.last_layer(module.model)
        layer.register_forward_hook(lambda _, args, states: rows.append(states.shape[:2].numel()))
        losses.append(module.training_loss(batch))
    assert rows == [batch.step_targets, batch.slots, batch.slots]
    torch.testing.assert_close(losses, losses[:1] * 3)
