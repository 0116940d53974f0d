from pathlib import Path

import numpy as np
import pytest
import transformers as hf

from datamodules import MaskedTextDataModule
from datamodules.tokens.masking import _word_starts
from tests.support import ROOT


def passages(models, name="bert", epoch=0, split="train", **options):
    tokenizer = hf.AutoTokenizer.from_pretrained(models[name])
    data = MaskedTextDataModule(
        **{"train": "sample:mlm", "val": "sample:mlm", "max_input_length": 40} | options, tokenizer=tokenizer
    )
    data.load("fit")
    examples, indices = data.splits[split].examples, np.arange(len(data.splits[split].examples))
    taken = examples.take(indices, epoch)
    assert examples.sizes(indices, epoch).tolist() == [
        [len(e.input_ids), 0, (e.token_labels >= 0).sum()] for e in taken
    ]
    ids, labels = (np.concatenate([getattr(each, side) for each in taken]) for side in ("input_ids", "token_labels"))
    return tokenizer, ids, labels


def test_masks_are_berts_and_new_in_each_epoch_and_no_text_is_lost(models):
    tokenizer, ids, labels = passages(models, mask_probability=0.3)
    chosen, original = labels >= 0, np.where(labels >= 0, labels, ids)
    is_text = ~np.isin(original, tokenizer.all_special_ids)
    whole = tokenizer((ROOT / "configs/samples/mlm.txt").read_text(), add_special_tokens=False)["input_ids"]
    assert original[is_text].tolist() == whole
    assert chosen.sum() == chosen[is_text].sum() == pytest.approx(0.3 * len(whole), rel=0.02)
    assert (ids[chosen] == tokenizer.mask_token_id).mean() == pytest.approx(0.8, abs=0.04)
    assert (ids[chosen] == labels[chosen]).mean() == pytest.approx(0.1, abs=0.03)
    for other in ({"epoch": 1}, {"seed": 1}):
        assert (passages(models, mask_probability=0.3, **other)[2] >= 0)[chosen].mean() < 0.4
    assert np.array_equal(passages(models, split="val")[1], passages(models, split="val", seed=1)[1])


@pytest.mark.parametrize("name", ["bert", "roberta"])
def test_whole_words(models, name):
    Path("text.txt").write_text("the qzxv river kwyj and the jjjq sea\n" * 50)
    tokenizer, _, labels = passages(models, name, train="text.txt", whole_words=True, mask_probability=0.4)
    words = np.array(tokenizer("the qzxv river kwyj and the jjjq sea").word_ids()[1:-1])
    masked = (labels >= 0).reshape(50, -1)[:, 1:-1]
    assert all(len(set(row[words == word])) == 1 for row in masked for word in range(8))
    assert masked[:, words == 1].any()
    assert masked.mean() == pytest.approx(0.4, abs=0.06)


def test_word_pieces_are_known_in_any_script():
    assert _word_starts({"рек": 0, "##и": 1, "море": 2}).tolist() == [True, False, True]
    assert _word_starts({"Ġriver": 0, "s": 1, "###": 2}).tolist() == [True, False, True]


def test_the_mask_tokens_text_in_a_document_is_text(models):
    Path("text.txt").write_text("the [MASK] river\n")
    tokenizer, ids, labels = passages(models, train="text.txt")
    assert tokenizer.mask_token_id not in np.where(labels >= 0, labels, ids)
