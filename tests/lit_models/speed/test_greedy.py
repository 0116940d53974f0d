import pytest
import torch
import transformers as hf

from lit_models.speed.greedy import _few_row_products, shrinking_greedy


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
