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


def _mark(folder, pairs):
    """The start, the end and the probability of the best span of up to 30 tokens, or of none."""
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    model = hf.AutoModelForQuestionAnswering.from_pretrained(folder)
    allows_none = json.loads(Path(folder, "lit_text.json").read_text())["allow_no_answer"]
    marked = []
    for question, passage in pairs:
        inputs = tokenizer(question, passage, return_tensors="pt")
        output = model(**inputs)
        tokens = [token for token, side in enumerate(inputs.sequence_ids()) if side == 1]
        starts, ends = (
            dict(zip([0, *tokens], logits[0, [0, *tokens]].softmax(0).tolist(), strict=True))
            for logits in (output.start_logits, output.end_logits)
        )
        spans = [(first, last) for first in tokens for last in tokens if 0 <= last - first < 30]
        first, last = max(spans + [(0, 0)] * allows_none, key=lambda span: starts[span[0]] * ends[span[1]])
        place = [inputs.token_to_chars(first).start, inputs.token_to_chars(last).end] if first else [None, None]
        marked.append([*place, starts[first] * ends[last]])
    return marked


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
    functions = {"classify": _classify, "tag": _tag, "fill": _fill, "mark": _mark, "generate": _generate}
    return functions[kind](str(folder), texts)


if __name__ == "__main__":
    cases = json.loads(Path(sys.argv[1]).read_text())
    Path(sys.argv[2]).write_text(json.dumps([answers(*case) for case in cases]))
