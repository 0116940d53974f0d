"""A generated text for each text."""

from typing import Any, ClassVar

from lit_models.handlers.base import Handler, Result
from lit_models.handlers.sampling import seeded


class TextHandler(Handler):
    """The texts, in a list under one key."""

    loader = "AutoModelForSeq2SeqLM"
    minds_padding = False
    example_output = "tokenizer.decode(model.generate(**inputs)[0], skip_special_tokens=True)"
    key: ClassVar[str] = "output"

    def run(self, inputs: dict[str, Any]) -> list[Any]:
        ids, mask, settings = inputs["input_ids"], inputs["attention_mask"], self.model.generation_config
        needed = {"tokenizer": self.tokenizer} if settings.stop_strings else {}
        with seeded(settings, self.settings.get("seed", 0), ids, mask):
            rows = self.model.generate(input_ids=ids, attention_mask=mask, **needed)
        return [self.decode(ids) for ids in rows.tolist()]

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


class AnswerHandler(TextHandler):
    """Under "answer"."""

    tasks, key = ("qna",), "answer"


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
