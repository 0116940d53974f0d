"""Packing, accumulation and checkpointing change speed and memory, never the maths."""

import numpy as np
import pytest
import torch
import transformers as hf

from datamodules import (
    ClassificationDataModule,
    ExtractiveQADataModule,
    MaskedTextDataModule,
    MultiLabelDataModule,
    QnADataModule,
    SpanCorruptionDataModule,
    TaggingDataModule,
    TranslationDataModule,
)
from lit_models import T5MLM, BertClassifier, BertMLM, ExtractiveQA, MultiLabelClassifier, T5QnA, Tagger, Translator
from lit_models.architectures.masks import segment_mask
from tests.support import Recorder, slow, trainer, write_csv

TEXTS = [f"{'the river and the sea ' * (n % 5)}question {n}" for n in range(21)]
# Targets of 2 and of over 30 tokens: a mean of means would weigh them wrongly.
ANSWERS = ["water " * 30 if n % 4 == 0 else "a" for n in range(21)]
LABELS = [str(n % 3) for n in range(21)]
ENCODERS = ["bert", "roberta", "xlm-roberta", "distilbert", "electra", "mpnet", "modernbert", "deberta-v2"]
PADDED_ENCODERS = ["camembert", "deberta-v2-conv"]
SWITCHES = [
    {"packing": True, "accumulation": 1},
    {"packing": False, "accumulation": 1},
    {"packing": True, "accumulation": 2},
    {"packing": False, "accumulation": 3},
    {"packing": True, "accumulation": 25},
    {"packing": True, "accumulation": 1, "gradient_checkpointing": True},
    {"packing": True, "accumulation": 2, "static_shapes": True},
    {"packing": False, "accumulation": 4, "static_shapes": True},
]


def first_step(module_class, data_class, folder, packing, accumulation, static_shapes=False, data=None, **options):
    module = module_class(folder, dropout=0.0, lr=0.0, **options)
    data = data_class(
        **{
            "train": "rows.csv",
            "val_fraction": 0,
            "global_batch_size": 21,
            "packing": packing,
            "static_shapes": static_shapes,
        }
        | (data or {})
    )
    recorder = Recorder()
    run = trainer(max_steps=1, accumulate_grad_batches=accumulation, callbacks=[recorder])
    run.fit(module, data)
    return module, data, float(run.callback_metrics["train_loss"]), recorder.gradient


def assert_equals_plain(plain, inputs, loss, gradient, own_loss=None):
    for name in plain._keys_to_ignore_on_save or ():
        plain.get_parameter(name).requires_grad_(False)
    output = plain.eval()(**inputs)
    expected = own_loss(output.logits, inputs["labels"]) if own_loss else output.loss
    expected.backward()
    assert loss == pytest.approx(expected.item(), abs=1e-5)
    theirs = {name: each.grad for name, each in plain.named_parameters() if each.grad is not None}
    torch.testing.assert_close(gradient, theirs, atol=1e-5, rtol=1e-5)


def seq2seq_inputs(tokenizer, prefix=""):
    inputs = tokenizer([prefix + text for text in TEXTS], text_target=ANSWERS, padding=True, return_tensors="pt")
    inputs["labels"][inputs["labels"] == tokenizer.pad_token_id] = -100
    return inputs


@pytest.mark.parametrize("switches", SWITCHES, ids=str)
@pytest.mark.parametrize("name", ["t5", "flan", "mt5", "umt5"])
def test_t5_equals_plain_transformers(models, name, switches):
    write_csv("rows.csv", [("question", "answer"), *zip(TEXTS, ANSWERS, strict=True)])
    _, data, loss, gradient = first_step(T5QnA, QnADataModule, models[name], **switches)
    assert data.batching.packing == switches["packing"]
    # With SDPA and no mask, the UMT5 decoder of transformers 5.17 sees the tokens that follow.
    plain = hf.AutoModelForSeq2SeqLM.from_pretrained(models[name], attn_implementation="eager")
    assert_equals_plain(plain, seq2seq_inputs(hf.AutoTokenizer.from_pretrained(models[name])), loss, gradient)


@pytest.mark.parametrize("switches", SWITCHES[:3] + SWITCHES[5:], ids=str)
@pytest.mark.parametrize("name", ["mbart25", "mbart50", "nllb", "marian", "bart-seq2seq", "t5gemma", "pegasus"])
def test_translation_equals_plain_transformers(models, name, switches):
    write_csv("rows.csv", [("en", "ro"), *zip(TEXTS, ANSWERS, strict=True)])
    module, data, loss, gradient = first_step(Translator, TranslationDataModule, models[name], **switches)
    assert data.batching.packing == (switches["packing"] and name != "pegasus")
    languages = {"src_lang": "en_XX", "tgt_lang": "ro_RO"} if name.startswith("mbart") else {}
    languages = {"src_lang": "eng_Latn", "tgt_lang": "ron_Latn"} if name == "nllb" else languages
    inputs = seq2seq_inputs(hf.AutoTokenizer.from_pretrained(models[name], **languages))
    assert_equals_plain(hf.AutoModelForSeq2SeqLM.from_pretrained(models[name]), inputs, loss, gradient)
    if data.batching.packing and not data.batching.static_shapes and name in ("mbart25", "marian"):
        assert next(iter(data.train_dataloader())).inputs.ids.shape[1] > module.backbone.config.max_position_embeddings


@pytest.mark.parametrize(("switches", "paired"), [(SWITCHES[at], at in (2, 3, 6)) for at in (0, 2, 3, 6, 7)], ids=str)
@pytest.mark.parametrize("name", [*ENCODERS, "modernbert-mean", *PADDED_ENCODERS])
def test_classifiers_equal_plain_transformers(models, name, switches, paired, caplog):
    pairs = [f"{'and more ' * (n % 3)}second" for n in range(21)]
    write_csv("rows.csv", [("text", "other", "label"), *zip(TEXTS, pairs, LABELS, strict=True)])
    options = {"pair_column": "other"} if paired else {}
    module, data, loss, gradient = first_step(
        BertClassifier, ClassificationDataModule, models[name], data=options, **switches
    )
    assert data.batching.packing == (switches["packing"] and name not in PADDED_ENCODERS)
    assert caplog.text.count("unpacked") == (switches["packing"] and name in PADDED_ENCODERS)
    module.save_pretrained("saved")
    inputs = hf.AutoTokenizer.from_pretrained(models[name])(
        TEXTS, pairs if paired else None, padding=True, return_tensors="pt"
    )
    inputs["labels"] = torch.tensor(list(map(int, LABELS)))
    assert_equals_plain(hf.AutoModelForSequenceClassification.from_pretrained("saved"), inputs, loss, gradient)


def padded(rows, fill):
    return torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), batch_first=True, padding_value=fill)


@pytest.mark.parametrize("switches", [SWITCHES[0], SWITCHES[3], SWITCHES[6]], ids=str)
@pytest.mark.parametrize("name", ENCODERS + PADDED_ENCODERS[:1])
def test_taggers_equal_plain_transformers(models, name, switches, weights=None):
    words = [text.split() for text in TEXTS]
    tags = [[("O", "B-X", "I-X")[len(word) % 3] for word in each] for each in words]
    write_csv("rows.csv", [("tokens", "tags"), *zip(words, tags, strict=True)])
    module, _, loss, gradient = first_step(Tagger, TaggingDataModule, models[name], class_weights=weights, **switches)
    module.save_pretrained("saved")
    spaced = [[f" {word}" for word in each] for each in words]  # ModernBERT's tokenizer ignores add_prefix_space.
    inputs = module.tokenizer(spaced, is_split_into_words=True, padding=True, return_tensors="pt")
    labels = torch.full_like(inputs["input_ids"], -100)
    for row, each in enumerate(tags):
        for word, tag in enumerate(each):
            labels[row, inputs.word_to_tokens(row, word).start] = module.label_names.index(tag)
    plain = hf.AutoModelForTokenClassification.from_pretrained("saved")
    own = torch.nn.CrossEntropyLoss(torch.tensor([(weights or {}).get(tag, 1.0) for tag in module.label_names]))
    assert_equals_plain(plain, {**inputs, "labels": labels}, loss, gradient, weights and (lambda x, y: own(x.mT, y)))


@pytest.mark.parametrize("switches", [SWITCHES[0], slow(SWITCHES[3]), slow(SWITCHES[6])], ids=str)
@pytest.mark.parametrize("name", ENCODERS + PADDED_ENCODERS)
def test_marking_answers_equals_plain_transformers_on_each_question_alone(models, name, switches):
    """In a padded batch, the softmax of transformers is over the padding too."""
    rows = [(f"which {n}?", f"{text} is here", "question" if n % 3 else "[]") for n, text in enumerate(TEXTS[:7])]
    write_csv("rows.csv", [("question", "context", "answer"), *rows])
    module, _, loss, gradient = first_step(ExtractiveQA, ExtractiveQADataModule, models[name], **switches)
    module.save_pretrained("saved")
    plain = hf.AutoModelForQuestionAnswering.from_pretrained("saved").eval()
    losses = []
    for question, passage, answer in rows:
        inputs = module.tokenizer(question, passage, return_tensors="pt")
        start = passage.find(answer)
        ends = (start, start + len(answer) - 1)
        first, last = [inputs.char_to_token(at, sequence_index=1) for at in ends] if start >= 0 else (0, 0)
        losses.append(plain(**inputs, start_positions=torch.tensor([first]), end_positions=torch.tensor([last])).loss)
    expected = torch.stack(losses).mean()
    expected.backward()
    assert loss == pytest.approx(expected.item(), abs=1e-5)
    theirs = {name: each.grad for name, each in plain.named_parameters() if each.grad is not None}
    torch.testing.assert_close(gradient, theirs, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("name", ENCODERS + PADDED_ENCODERS[:1])
def test_a_head_for_other_labels_is_replaced_and_the_body_is_kept(models, name):
    (trained := BertClassifier(models[name], label_names=["a", "b"])).save_pretrained("saved")
    before, model = trained.model.state_dict(), BertClassifier("saved", label_names=["c", "d"]).model
    changed = [key for key, value in model.state_dict().items() if not torch.equal(value, before[key])]
    assert changed and all(key.startswith("classifier.") and len(before[key]) == 2 for key in changed)


@pytest.mark.parametrize("name", ["bert", "distilbert"])
def test_a_narrowed_last_layer_goes_with_recomputation_and_class_weights(models, name):
    test_taggers_equal_plain_transformers(models, name, SWITCHES[5] | {"accumulation": 2}, {"O": 0.2})
    test_masked_lms_equal_plain_transformers(models, name, SWITCHES[5])


@pytest.mark.parametrize("switches", [SWITCHES[0], SWITCHES[3], SWITCHES[6]], ids=str)
@pytest.mark.parametrize("name", ENCODERS + PADDED_ENCODERS[:1])
def test_masked_lms_equal_plain_transformers(models, name, switches):
    write_csv("rows.csv", [("text",), *zip(TEXTS)])
    module, data, loss, gradient = first_step(BertMLM, MaskedTextDataModule, models[name], **switches)
    module.save_pretrained("saved")
    examples = data.splits["train"].examples.take(np.arange(21), 0)
    inputs = {
        "input_ids": padded([each.input_ids for each in examples], module.tokenizer.pad_token_id),
        "attention_mask": padded([[1] * len(each.input_ids) for each in examples], 0),
        "labels": padded([each.token_labels for each in examples], -100),
    }
    assert_equals_plain(hf.AutoModelForMaskedLM.from_pretrained("saved"), inputs, loss, gradient)


@pytest.mark.parametrize("weights", [None, {"a": 3.0, "c": 0.5}])
@pytest.mark.parametrize("switches", [SWITCHES[0], SWITCHES[4], SWITCHES[7]], ids=str)
def test_multi_label_equals_plain_transformers(models, switches, weights):
    flags = torch.tensor([[n % 2, n % 3 == 0, n % 5 == 1] for n in range(21)])
    write_csv(
        "rows.csv", [("text", "a", "b", "c"), *((text, *row) for text, row in zip(TEXTS, flags.tolist(), strict=True))]
    )
    module, _, loss, gradient = first_step(
        MultiLabelClassifier, MultiLabelDataModule, models["bert"], class_weights=weights, **switches
    )
    module.save_pretrained("saved")
    plain = hf.AutoModelForSequenceClassification.from_pretrained("saved")
    inputs = {**module.tokenizer(TEXTS, padding=True, return_tensors="pt"), "labels": flags.float()}
    own = weights and torch.nn.BCEWithLogitsLoss(pos_weight=torch.tensor([3.0, 1.0, 0.5]))
    assert_equals_plain(plain, inputs, loss, gradient, own)


@pytest.mark.parametrize("switches", [SWITCHES[0], SWITCHES[4], SWITCHES[7]], ids=str)
@pytest.mark.parametrize("option", ["balanced", {0: 1.0, "1": 4.0}], ids=str)
def test_class_weights_give_torchs_weighted_mean(models, option, switches):
    labels = [int(n % 7 == 0) for n in range(21)]
    write_csv("rows.csv", [("text", "label"), *zip(TEXTS, labels, strict=True)])
    module, _, loss, gradient = first_step(
        BertClassifier, ClassificationDataModule, models["bert"], class_weights=option, **switches
    )
    module.save_pretrained("saved")
    inputs = {**module.tokenizer(TEXTS, padding=True, return_tensors="pt"), "labels": torch.tensor(labels)}
    own = torch.nn.CrossEntropyLoss(torch.tensor([21 / 36, 21 / 6] if option == "balanced" else [1.0, 4.0]))
    assert_equals_plain(hf.AutoModelForSequenceClassification.from_pretrained("saved"), inputs, loss, gradient, own)


def test_pretraining_does_not_depend_on_the_kind_of_mask_or_accumulation(models):
    data = {"train": "sample:mlm", "max_input_length": 24}
    results = [
        first_step(T5MLM, SpanCorruptionDataModule, models["t5"], data=data, **each)[2:]
        for each in SWITCHES[:4] + SWITCHES[6:]
    ]
    for result in results[1:]:
        torch.testing.assert_close(result, results[0], atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize(
    "name", ["flan", "umt5", "mbart25", "mbart50", "nllb", "marian", "bart-seq2seq", "t5gemma", "pegasus"]
)
def test_packed_generation_equals_a_plain_generate_on_the_saved_model(models, name, beams):
    write_csv("rows.csv", [("en",), *zip(TEXTS)])
    module = Translator(models[name], max_new_tokens=6, num_beams=beams)
    data = TranslationDataModule(predict="rows.csv")
    ours = [record["prediction"] for batch in trainer().predict(module, data) for record in batch]
    static = TranslationDataModule(predict="rows.csv", static_shapes=True, eval_batch_size=8)
    assert [record["prediction"] for batch in trainer().predict(module, static) for record in batch] == ours
    module.save_pretrained("saved")
    tokenizer, plain = hf.AutoTokenizer.from_pretrained("saved"), hf.AutoModelForSeq2SeqLM.from_pretrained("saved")
    generated = plain.generate(**tokenizer([data.prefix + text for text in TEXTS], padding=True, return_tensors="pt"))
    assert ours == tokenizer.batch_decode(generated, skip_special_tokens=True)
    start = {"mbart25": ["ro_RO"], "mbart50": ["</s>", "ro_RO"], "nllb": ["</s>", "ron_Latn"]}.get(name, ["<pad>"])
    start = {"bart-seq2seq": ["</s>"], "pegasus": ["</s>"], "t5gemma": ["<s>"]}.get(name, start)
    assert all(tokenizer.convert_ids_to_tokens(row[: len(start)]) == start for row in generated.tolist())


@pytest.mark.filterwarnings("error:.*gradient_checkpointing_enable")
def test_gradient_checkpointing_is_really_on(models):
    assert T5QnA(models["t5"], gradient_checkpointing=True).model.encoder.block[0].gradient_checkpointing


def test_padding_gives_no_nan_when_the_mask_is_rounded_to_bf16():
    mask = segment_mask(torch.tensor([[1, 1, 0]]), torch.tensor([[1, 1]]), torch.float32)
    assert mask.bfloat16().softmax(dim=-1).isfinite().all()
