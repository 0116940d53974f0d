import pytest
import torch
import transformers as hf

from lit_models.architectures import EncoderDecoder
from lit_models.handlers.batching import BatchLimits, batches_by_length
from lit_models.handlers.confidence import LogProbabilities
from lit_models.handlers.products import quick_products
from lit_models.handlers.search import KNOWN_DECODERS, search


def model_that_ends_early(folder, **options):
    model = hf.AutoModelForSeq2SeqLM.from_pretrained(folder)
    texts = [f"{'the river ' * count}and the sea {count}" for count in range(12)]
    inputs = hf.AutoTokenizer.from_pretrained(folder)(texts, padding=True, return_tensors="pt")
    model.generation_config.update(max_new_tokens=12, no_repeat_ngram_size=1, decoder_start_token_id=0, **options)
    # A random model never ends by itself, so tokens that it writes at different steps are made the ends.
    written = model.generate(**inputs)
    model.generation_config.eos_token_id = sorted({int(row[3 + index]) for index, row in enumerate(written[:3])})
    return model, inputs


@pytest.mark.parametrize("name", ["flan", "mbart25"])
def test_finished_sequences_leave_the_batch_and_change_no_token(models, name):
    model, inputs = model_that_ends_early(models[name])
    expected = model.generate(**inputs)
    rows = []
    model.get_output_embeddings().register_forward_hook(lambda _, args, logits: rows.append(len(logits)))
    assert torch.equal(search(model, LogProbabilities(model.generation_config), **inputs), expected)
    assert rows[0] == 12 > rows[-1]


@pytest.mark.parametrize("name", ["flan", "mbart25"])
def test_beam_search_leaves_the_inputs_keys_in_place_and_changes_no_token(models, monkeypatch, name):
    model, inputs = model_that_ends_early(models[name], num_beams=3)
    expected = model.generate(**inputs)
    monkeypatch.setattr(hf.EncoderDecoderCache, "reorder_cache", lambda *_: pytest.fail("Both caches are copied."))
    assert torch.equal(search(model, LogProbabilities(model.generation_config), **inputs), expected)
    assert "_reorder_cache" not in vars(model)


SIZES = {"vocab_size": 12, "d_model": 16, "decoder_start_token_id": 0, "eos_token_id": 1, "pad_token_id": 0}


@pytest.mark.parametrize(
    "config",
    [
        hf.T5Config(**SIZES, d_kv=4, d_ff=16, num_layers=3, num_decoder_layers=1),
        hf.BartConfig(**SIZES, encoder_layers=3, decoder_layers=1, init_std=1.0, forced_eos_token_id=None),
    ],
    ids=["t5", "bart"],
)
def test_rows_leave_the_cache_of_a_model_whose_stacks_differ_in_depth(config):
    torch.manual_seed(0)
    model = hf.AutoModelForSeq2SeqLM.from_config(config).eval()
    model.generation_config.update(max_new_tokens=11, no_repeat_ngram_size=1)
    ids = torch.randint(2, 12, (20, 5))
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    expected = model.generate(**inputs)
    assert len({row.tolist().index(1) for row in expected}) > 1
    assert torch.equal(search(model, LogProbabilities(model.generation_config), **inputs), expected)


def test_the_known_decoders_are_the_families_with_a_plain_head():
    families = [family for family in EncoderDecoder.__subclasses__() if family.plain_head]
    assert set(KNOWN_DECODERS) == {name for family in families for name in family.model_types}


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="Only MKL's products are swapped.")
@pytest.mark.parametrize("name", ["flan", "mbart25"])
def test_swapped_products_give_the_same_logits_and_are_undone(models, monkeypatch, name):
    monkeypatch.setattr("lit_models.handlers.products._FEWEST_WEIGHTS", 0)
    model = hf.AutoModelForSeq2SeqLM.from_pretrained(models[name])
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)  # Fresh biases are 0, and would not show.
    inputs = {"input_ids": torch.randint(3, 99, (4, 40)), "decoder_input_ids": torch.randint(3, 99, (4, 2))}
    with quick_products(model):
        swapped = model(**inputs).logits
        assert "forward" in vars(model.lm_head)
    assert "forward" not in vars(model.lm_head)
    torch.testing.assert_close(swapped, model(**inputs).logits, atol=1e-4, rtol=1e-4)


class WeightCasts(torch.utils._python_dispatch.TorchDispatchMode):
    def __init__(self, weight):
        super().__init__()
        self.weight = weight
        self.count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.count += function is torch.ops.aten._to_copy.default and args[0] is self.weight
        return function(*args, **(kwargs or {}))


def test_under_autocast_a_search_casts_each_weight_once_and_changes_no_token(models):
    model, inputs = model_that_ends_early(models["mbart25"])
    with torch.autocast("cpu", cache_enabled=False):
        with WeightCasts(model.lm_head.weight) as stock:
            expected = model.generate(**inputs)
        with WeightCasts(model.lm_head.weight) as ours:
            assert torch.equal(search(model, LogProbabilities(model.generation_config), **inputs), expected)
    assert ours.count == 1 < stock.count


def test_an_endpoints_batch_grows_as_far_as_there_is_room():
    limits = BatchLimits(rows=2, room=lambda length: 12 // length)
    assert [len(batch) for batch in batches_by_length([2] * 7 + [20] * 3, limits)] == [6, 2, 2]
