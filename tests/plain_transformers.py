"""What plain `transformers` makes of a model folder. It imports nothing of ours, so that version 4 can run it too.

python tests/plain_transformers.py CASES.json ANSWERS.json
"""

import json
import sys
from pathlib import Path

import torch
import transformers as hf


def _classify(folder, texts):
    return [
        {each["label"]: each["score"] for each in row}
        for row in hf.pipeline("text-classification", folder)(texts, top_k=None)
    ]


def _tag(folder, texts):
    tagger = hf.pipeline("token-classification", folder, aggregation_strategy="first")
    entities = [[[each["entity_group"], each["start"], each["end"]] for each in tagger(text)] for text in texts]
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    model = hf.AutoModelForTokenClassification.from_pretrained(folder)
    inputs = [tokenizer(text.split(), is_split_into_words=True, return_tensors="pt") for text in texts]
    return {
        "entities": entities,
        "ids": [each["input_ids"][0].tolist() for each in inputs],
        "logits": [model(each["input_ids"]).logits[0].tolist() for each in inputs],
    }


def _fill(folder, texts):
    return [hf.pipeline("fill-mask", folder)(text, top_k=1)[0]["score"] for text in texts]


def _generate(folder, texts):
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    model = hf.AutoModelForSeq2SeqLM.from_pretrained(folder)
    prefix = json.loads(Path(folder, "lit_text.json").read_text())["prefix"]
    return [
        model.generate(**tokenizer(prefix + text, return_tensors="pt", return_token_type_ids=False))[0].tolist()
        for text in texts
    ]


@torch.no_grad()
def answers(kind, folder, texts):
    return {"classify": _classify, "tag": _tag, "fill": _fill, "generate": _generate}[kind](str(folder), texts)


if __name__ == "__main__":
    cases = json.loads(Path(sys.argv[1]).read_text())
    Path(sys.argv[2]).write_text(json.dumps([answers(*case) for case in cases]))
