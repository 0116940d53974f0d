import pytest

from lit_models import T5QnA
from tests.lit_models.generating import TEXTS, predicted


@pytest.mark.parametrize("beams", [1, 2])
def test_a_sample_depends_on_the_seed_and_its_input_alone(models, beams):
    module = T5QnA(models["flan"], max_new_tokens=5, num_beams=beams, generation={"do_sample": True, "top_k": 20})
    first = predicted(module)
    assert first == predicted(module, eval_batch_size=2) == predicted(module, static_shapes=True)
    assert first == [record["prediction"] for record in module.predict_texts(TEXTS)]
    assert first != predicted(module, seed=1)
