"""The search for deciding words, on models whose logits count some words, so that the right answer is known."""

import json

import pytest

import lit_runner
from lit_models import BertClassifier, MultiLabelClassifier, Regressor
from lit_models.handlers import endpoint
from lit_models.handlers.word_search import _shared, without

FILLER = "the water rose and the boat came in. "


class Counting:
    """A model folder with a real tokenizer. Each of its outputs adds up the weights of the words in a window."""

    def __init__(self, module, *outputs, most=9, **settings):
        module.save_pretrained("model")
        self.model = lit_runner.load("model")
        self.model.predictor.settings.update(settings)
        self.model.predictor.handler.run = self.run
        self.outputs = outputs
        self.most = most
        self.windows = 0

    def run(self, inputs):
        texts = self.model.predictor.tokenizer.batch_decode(inputs["input_ids"], skip_special_tokens=True)
        self.windows += len(texts)
        return [[self.logit(weights, text) for weights in self.outputs] for text in texts]

    def logit(self, weights, text):
        counts = {word: min(self.most, text.count(word)) if word else 1 for word in weights}
        return sum(weights[word] * count for word, count in counts.items())

    def evidence(self, given):
        (record,) = self.model.predict([given], explain=True)
        return record["evidence"]


def classifier(models, weights, family="bert", **settings):
    return Counting(BertClassifier(models[family], label_names=["no", "yes"]), {"": 1.0}, weights, **settings)


def word(text, whole, weight, **more):
    start = whole.index(text)
    return {"text": text, "start": start, "end": start + len(text), "weight": weight, **more}


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_the_weights_are_the_falls_in_log_odds_and_the_places_those_of_the_text(models, family):
    model = classifier(models, {"river": 3.0, "bank": 5.0, "boat": -1.0}, family)
    text = "  👩‍👩‍👧 cafe\u0301\t[SEP] </s> river,\r\nboat (bank)"
    assert model.evidence(text) == [word("bank", text, 5.0), word("river", text, 3.0)]
    assert model.evidence("bank") == [word("bank", "bank", 5.0)]
    assert model.evidence("") == model.evidence(" ") == model.evidence("water") == []


def test_a_word_that_stands_twice_is_found_twice(models):
    model = classifier(models, {"bank": 6.0, "river": 1.0}, most=1)
    evidence = model.evidence("bank bank river")
    assert [(each["start"], each["weight"]) for each in evidence] == [(0, 3.0), (5, 3.0), (10, 1.0)]
    model = classifier(models, {"harbour": 6.0}, most=1, max_input_length=200)
    text = f"harbour {FILLER * 5} Harbour"
    assert model.evidence(text) == [word("harbour", text, 3.0), word("Harbour", text, 3.0)]


def test_a_word_shares_its_weight_with_one_that_stood_in_for_it():
    assert _shared([1.0, 5.0, 2.0, 0.5, 1.5]) == [3.0, 3.0, 2.0, 1.0, 1.0]


def test_characters_of_a_script_without_spaces_are_joined(models):
    model = classifier(models, {"退款": 4.0, "退": 1.0, "款": 1.0}, "roberta")
    assert model.evidence("我想要退款，谢谢") == [word("退款", "我想要退款", 6.0)]
    text = "今天天气很好。" * 40 + "我想要退款。" + "今天天气很好。" * 9
    assert model.evidence(text) == [word("退款", text, 6.0)]


def test_each_label_of_a_set_has_its_own_words(models):
    module = MultiLabelClassifier(models["bert"], label_names=["a", "b", "c"])
    model = Counting(module, {"": -1, "river": 2.0}, {"": -1, "bank": 4.0}, {"": -9, "boat": 1.0})
    text = f"river {FILLER * 20} bank"
    assert model.evidence(text) == [word("bank", text, 4.0, label="b"), word("river", text, 2.0, label="a")]
    assert model.evidence("boat") == []


def test_words_raise_and_lower_a_number_and_in_windows_by_their_share(models):
    model = Counting(Regressor(models["bert"]), {"": 3.0, "river": 0.5, "bank": -2.0})
    assert model.evidence("a river bank") == [word("bank", "a river bank", -2.0), word("river", "a river", 0.5)]
    text = f"river {FILLER * 20} bank"
    whole, no_bank = (record["prediction"] for record in model.model.predict([text, text.removesuffix("bank")]))
    lowering, raising = model.evidence(text)
    assert (lowering["text"], raising["text"]) == ("bank", "river")
    assert lowering["weight"] == pytest.approx(whole - no_bank, rel=0.3)


@pytest.mark.parametrize("filler", ["", FILLER * 20])
def test_places_are_in_the_text_of_a_pair_or_the_field_of_a_template(models, filler):
    weights = {"river": 3.0, "bank": 5.0}
    first, second = "a river", f"{filler} the bank {filler}"
    expected = [word("bank", second, 5.0, field="text_pair"), word("river", first, 3.0, field="text")]
    assert classifier(models, weights, pairs=True).evidence((first, second)) == expected

    model = classifier(models, weights, input_template="bank: {subject} {body} {none}{subject}", prefix="river ")
    expected = [word("river", first, 6.0, field="subject"), word("bank", second, 5.0, field="body")]
    assert model.evidence({"subject": first, "body": second, "none": ""}) == expected


@pytest.mark.parametrize("has_offsets", [True, False])
def test_a_long_text_is_read_once_more_and_one_window_is_searched(models, monkeypatch, has_offsets):
    model = classifier(models, {"bank": 5.0})
    monkeypatch.setattr(type(model.model.predictor.tokenizer), "is_fast", has_offsets)
    for repeats in (30, 1500):
        text = f"{FILLER * repeats}bank {FILLER * 10}"
        model.windows = 0
        model.model.predict([text])
        windows = model.windows
        assert model.evidence(text) == [word("bank", text, 5.0)]
        assert model.windows - 2 * windows < 1.1 * windows + 150


def test_of_a_truncated_text_only_what_was_read_is_evidence(models):
    model = classifier(models, {"river": 3.0, "bank": 5.0}, windowing=None, max_input_length=12)
    text = "a river " + "a " * 8 + "bank " * 50_000
    assert model.evidence(text) == [word("river", text, 3.0)]
    assert model.windows < 40


@pytest.mark.parametrize(
    ("marked", "expected"),
    [
        ("my [card] broke", "my broke"),
        ("my [card]?", "my?"),
        ("a [(]b)", "a b)"),
        ("top[-]up", "top up"),
        ("one [two]\nthree", "one\nthree"),
        ("要[退]款", "要款"),
    ],
)
def test_leaving_a_word_out_makes_no_new_word(marked, expected):
    text = marked.replace("[", "").replace("]", "")
    assert without(text, marked.index("["), marked.index("]") - 1) == expected


def test_a_model_that_has_diverged_gives_no_evidence(models):
    model = Counting(Regressor(models["bert"]), {"river": float("nan")})
    assert model.evidence("a river") == []


def test_a_handler_with_a_response_of_its_own_gets_the_evidence_beside_it(models):
    predictor = classifier(models, {"bank": 5.0}).model.predictor
    predictor.handler.respond = lambda texts, results, bare: {"answers": texts}
    request = endpoint.input_fn(json.dumps({"inputs": "bank", "explain": True}), None)
    assert endpoint.predict_fn(request, predictor) == {"answers": ["bank"], "evidence": [[word("bank", "bank", 5.0)]]}
