"""Short checks on real models and real data. The longer runs are in docs/results.md."""

import pytest
import sacrebleu
import transformers as hf

from datamodules import ClassificationDataModule, QnADataModule
from lit_models import BertClassifier, T5QnA
from tests.support import logged, run, shapes_of

pytestmark = [pytest.mark.real_data, pytest.mark.hub]


@pytest.mark.parametrize(("static_shapes", "most_padding"), [(False, 0.03), (True, 0.25)])
def test_real_epochs_have_little_padding(real_data, static_shapes, most_padding):
    for module, data in (
        (T5QnA(), QnADataModule(train=real_data / "webquestions/trainmodel.json", static_shapes=static_shapes)),
        (BertClassifier(), ClassificationDataModule(train=real_data / "banking77", static_shapes=static_shapes)),
    ):
        data.connect(module, "fit")
        data.load("fit")
        batches = list(data.train_dataloader())
        assert 1 - sum(batch.tokens for batch in batches) / sum(batch.slots for batch in batches) < most_padding
        assert (len(set(map(shapes_of, batches))) <= 4) == static_shapes


@pytest.mark.slow
def test_t5_small_scores_the_bleu_of_plain_generation(real_data, tmp_path):
    lines = {}
    for language, name in (("en", "src.eng"), ("ro", "ref.ron")):
        lines[language] = (real_data / f"ntrex_en_ro/newstest2019-{name}.txt").read_text().splitlines()[:8]
        (tmp_path / f"test.{language}").write_text("\n".join(lines[language]))
    run(
        "test",
        "--config=translation",
        "--data.test=test.en",
        "--run_dir=run",
        "--model.max_new_tokens=128",
        "--trainer.precision=32",
    )
    tokenizer, model = (
        hf.AutoTokenizer.from_pretrained("google-t5/t5-small"),
        hf.AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small"),
    )
    inputs = tokenizer(
        [f"translate English to Romanian: {line}" for line in lines["en"]], padding=True, return_tensors="pt"
    )
    plain = tokenizer.batch_decode(model.generate(**inputs, max_new_tokens=128), skip_special_tokens=True)
    assert logged("run", "test_bleu")[0] == pytest.approx(sacrebleu.corpus_bleu(plain, [lines["ro"]]).score, abs=0.01)
