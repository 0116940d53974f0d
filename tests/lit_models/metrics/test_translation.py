import pytest
import sacrebleu

from lit_models.metrics.translation import TranslationScorer


@pytest.mark.parametrize(
    ("language", "sentence"),
    [
        ("ro", "Ștefan și-a găsit țara acasă."),
        ("zh", "我们明天去北京看朋友。"),
        ("hi", "हम कल दिल्ली जा रहे हैं"),
        ("th", "เราจะไปกรุงเทพพรุ่งนี้"),
    ],
)
def test_identical_sentences_score_the_maximum_in_any_script(language, sentence):
    scorer = TranslationScorer(language)
    numbers = scorer.numbers_of([{"prediction": sentence, "target": sentence}])
    assert scorer.totals(numbers) == pytest.approx({"bleu": 100, "chrf": 100})


def test_corpus_scores_equal_sacrebleus():
    predictions = ["Noi citim ziarul în grădină azi.", "", "Eu beau ceai cu lămâie.", "tara mea este aici"]
    references = ["Noi citim ziarul în grădină.", "Da.", "Eu beau ceai cu multă lămâie.", "țara mea este aici"]
    scorer = TranslationScorer("ro")
    records = [{"prediction": ours, "target": right} for ours, right in zip(predictions, references, strict=True)]
    bleu = sacrebleu.corpus_bleu(predictions, [references]).score
    chrf = sacrebleu.corpus_chrf(predictions, [references]).score
    assert scorer.totals(scorer.numbers_of(records)) == pytest.approx({"bleu": bleu, "chrf": chrf})


def test_the_signature_counts_the_references_of_all_examples():
    scorer = TranslationScorer("ro")
    scorer.numbers({"prediction": "Da.", "target": "Da.", "targets": ["Da.", "Sigur."]})
    assert scorer.signature().count("nrefs:2|") == 2
    scorer.numbers({"prediction": "Nu.", "target": "Nu."})
    assert scorer.signature().count("nrefs:var|") == 2
