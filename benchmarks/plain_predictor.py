"""Prediction as a careful user of plain `transformers` writes it: batches of 32, sorted by length.

python benchmarks/plain_predictor.py MODEL_FOLDER CLASS PREFIX INPUT.jsonl OUTPUT.jsonl

It imports nothing of lit-text, and gives bare outputs: no probabilities, no offsets and no windows for long texts.
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
import transformers as hf

_BATCH_SIZE = 32


class PlainPredictor:
    """A model folder, loaded by the `transformers` class that `loader` names."""

    def __init__(self, folder: Path, loader: str, prefix: str) -> None:
        self._tokenizer = hf.AutoTokenizer.from_pretrained(folder)
        self._model = getattr(hf, loader).from_pretrained(folder)
        self._loader = loader
        self._prefix = prefix
        self._max_length = json.loads((folder / "lit_text.json").read_text())["max_input_length"]

    @torch.inference_mode()
    def predict(self, inputs: list[Any]) -> list[Any]:
        """Return an output for each text, or for each pair of texts."""
        texts = [self._prefix + text if isinstance(text, str) else tuple(text) for text in inputs]
        encoded = self._tokenizer(texts, truncation=True, max_length=self._max_length)
        order = sorted(range(len(texts)), key=lambda index: len(encoded["input_ids"][index]))
        outputs: dict[int, Any] = {}
        for start in range(0, len(order), _BATCH_SIZE):
            indices = order[start : start + _BATCH_SIZE]
            rows = {name: [column[index] for index in indices] for name, column in encoded.items()}
            outputs.update(zip(indices, self._run(self._tokenizer.pad(rows, return_tensors="pt")), strict=True))
        return [outputs[index] for index in range(len(texts))]

    def _run(self, batch: Any) -> list[Any]:
        decode = self._tokenizer.decode
        if self._loader == "AutoModelForSeq2SeqLM":
            sequences = self._model.generate(**batch)
            return [decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False) for ids in sequences]
        outputs = self._model(**batch)
        if self._loader == "AutoModelForQuestionAnswering":
            spans = zip(batch["input_ids"], outputs.start_logits.argmax(1), outputs.end_logits.argmax(1), strict=True)
            return [decode(ids[start : end + 1]) for ids, start, end in spans]
        if self._loader == "AutoModelForMaskedLM":
            is_mask = batch["input_ids"] == self._tokenizer.mask_token_id
            return [decode(logits[masks].argmax(-1)) for logits, masks in zip(outputs.logits, is_mask, strict=True)]
        names = self._model.config.id2label
        best = outputs.logits.argmax(-1).tolist()
        if self._loader == "AutoModelForTokenClassification":
            return [[names[tag] for tag in tags] for tags in best]
        return [names[label] for label in best]


if __name__ == "__main__":
    model_folder, class_name, given_prefix, source, target = sys.argv[1:]
    lines = [list(json.loads(line).values()) for line in Path(source).read_text().splitlines()]
    predictor = PlainPredictor(Path(model_folder), class_name, given_prefix)
    predictions = predictor.predict([fields[0] if len(fields) == 1 else fields for fields in lines])
    Path(target).write_text("".join(json.dumps(prediction) + "\n" for prediction in predictions))
