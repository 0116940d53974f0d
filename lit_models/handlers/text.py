"""A generated text for each text."""

import math
from typing import Any, ClassVar

from lit_models.handlers.base import INTEGER, TEXT, Handler, Result, list_of, object_of
from lit_models.handlers.confidence import LogProbabilities, text_confidence
from lit_models.handlers.sampling import seeded

_ENGINE_ROWS = 64


class Generated(str):
    """A text, with the model's confidence in it."""

    confidence: float | None = None


class TextHandler(Handler):
    """The texts, in a list under one key."""

    loader = "AutoModelForSeq2SeqLM"
    example_output = "tokenizer.decode(model.generate(**inputs)[0], skip_special_tokens=True)"
    key: ClassVar[str] = "output"
    per_token: ClassVar[bool] = True
    """Whether a text's confidence is the geometric mean over its tokens. A long one's own probability is about 0."""

    def batch_limits(self) -> tuple[int, float, float]:
        """Each step reads all the weights, whatever the rows. An engine's finished rows leave the batch."""
        return (_ENGINE_ROWS, 2**14, math.inf) if "engine" in self.settings else (32, math.inf, math.inf)

    def run(self, inputs: dict[str, Any]) -> list[Any]:
        if "engine" in self.settings:
            found = self.model.search(inputs["input_ids"], inputs["attention_mask"])
            return [self._generated(ids, text_confidence(total, len(ids) - 1, self.per_token)) for ids, total in found]
        ids, mask, settings = inputs["input_ids"], inputs["attention_mask"], self.model.generation_config
        needed = {"tokenizer": self.tokenizer} if settings.stop_strings else {}
        search = LogProbabilities(settings)
        with seeded(settings, self.settings.get("seed", 0), ids, mask):
            rows = self.model.generate(input_ids=ids, attention_mask=mask, logits_processor=[search], **needed)
        return list(map(self._generated, rows.tolist(), search.confidences(rows, rows.tolist(), self.per_token)))

    def _generated(self, ids: list[int], confidence: float | None) -> Generated:
        text = Generated(self.decode(ids))
        text.confidence = confidence
        return text

    def decode(self, ids: list[int]) -> str:
        """Without the tokenizer's own marks. A model may also have more outputs than its tokenizer has tokens."""
        markup, size = set(self.settings["markup_ids"]), len(self.tokenizer)
        kept = [index for index in ids if index not in markup and index < size]
        return self.tokenizer.decode(kept, clean_up_tokenization_spaces=False)

    def respond(self, texts: list[str], results: list[Result], bare: bool) -> Any:
        """With the places of the texts that were cut, if any."""
        outputs = [result.output if text.strip() else "" for text, result in zip(texts, results, strict=True)]
        cut = [index for index, result in enumerate(results) if result.truncated]
        return {self.key: outputs} | ({"truncated": cut} if cut else {})

    def schema(self) -> dict[str, Any]:
        return object_of({self.key: list_of(TEXT)}, {"truncated": list_of(INTEGER)})

    def record(self, text: str, result: Result) -> dict[str, Any]:
        stated = getattr(result.output, "confidence", None)
        record = {"prediction": str(result.output)} | ({} if stated is None else {"confidence": stated})
        return record if text.strip() else {"prediction": ""}


class AnswerHandler(TextHandler):
    """Under "answer"."""

    tasks, key, per_token = ("qna",), "answer", False


class TranslationHandler(TextHandler):
    """Under "translation"."""

    tasks, key = ("translation",), "translation"


class SummaryHandler(TextHandler):
    """Under "summary"."""

    key = "summary"


class SpanHandler(TextHandler):
    """Under "spans", each after its sentinel."""

    tasks, key = ("mlm",), "spans"
    example_text = "Your <extra_id_0> here."
    example_output = "tokenizer.decode(model.generate(**inputs)[0], skip_special_tokens=False)"

    def decode(self, ids: list[int]) -> str:
        """From after the start token to the last end token: others may stand between documents."""
        while ids and ids[-1] in (self.tokenizer.pad_token_id, self.tokenizer.eos_token_id):
            ids.pop()
        return self.tokenizer.decode(ids[1:], clean_up_tokenization_spaces=False)
