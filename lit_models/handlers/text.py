"""A generated text for each text."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

from datamodules.encoding.inputs import EncodedInput, TextAndPair
from lit_models.handlers.base import Handler, Result, Work
from lit_models.handlers.batching import BatchLimits, GenerationBudget
from lit_models.handlers.confidence import LogProbabilities, text_confidence
from lit_models.handlers.long_texts import GeneratedText, PartSummaries, WindowTexts, join_texts
from lit_models.handlers.records import Record
from lit_models.handlers.sampling import seeded_sampling
from lit_models.handlers.schemas import INTEGER, TEXT, Schema, list_of, object_of
from lit_models.handlers.search import search

_MAX_SHARE_LEFT = 0.75
"""A round of summaries has to leave at most this share of a document's windows."""


class TextHandler(Handler):
    """The handler for generated text. Its response is `{"output": [...]}`, with a text for each input.

    In a subclass, set `key` to rename `"output"`, or override `respond` for another shape.
    """

    loader = "AutoModelForSeq2SeqLM"
    example_output = "tokenizer.decode(model.generate(**inputs)[0], skip_special_tokens=True)"
    key: ClassVar[str] = "output"
    """The key of the texts in a response."""
    per_token: ClassVar[bool] = True
    """Whether a text's confidence is the geometric mean over its tokens. A long text's own probability is about 0."""

    def batch_limits(self) -> BatchLimits:
        """Allow much padding, since each step of a search reads all the weights, however few rows it has."""
        if "engine" in self.settings:
            return BatchLimits(rows=64, slots=2**14)  # An engine's finished rows leave the batch.
        options = self.model.generation_config
        new_tokens = options.max_new_tokens or options.max_length or self.settings["max_input_length"]
        budget = GenerationBudget.of_model(self.model.config, options.num_beams or 1, new_tokens)
        return BatchLimits(room=budget.rows)

    def run(self, inputs: dict[str, Any]) -> list[GeneratedText]:
        ids = inputs["input_ids"]
        mask = inputs["attention_mask"]
        if "engine" in self.settings:
            return self._search_with_engine(ids, mask)
        generation_config = self.model.generation_config
        options = {"tokenizer": self.tokenizer} if generation_config.stop_strings else {}
        tracker = LogProbabilities(generation_config)
        with seeded_sampling(generation_config, self.settings.get("seed", 0), ids, mask):
            sequences = search(self.model, tracker, input_ids=ids, attention_mask=mask, **options)
        return self.read_sequences(sequences, tracker)

    def _search_with_engine(self, ids: Any, mask: Any) -> list[GeneratedText]:
        texts = []
        for sequence, log_probability, has_ended in self.model.search(ids, mask):
            confidence = text_confidence(log_probability, len(sequence) - 1, self.per_token)
            texts.append(self._generated_text(sequence, confidence, unfinished=not has_ended))
        return texts

    def read_sequences(self, sequences: Any, tracker: LogProbabilities) -> list[GeneratedText]:
        """Decode the tensor that `generate` has returned. `tracker` is the logits processor that followed it."""
        rows = sequences.tolist()
        confidences = tracker.confidences(sequences, rows, self.per_token)
        return [
            self._generated_text(ids, confidence, unfinished=tracker.was_stopped_by_limit(ids))
            for ids, confidence in zip(rows, confidences, strict=True)
        ]

    def _generated_text(self, ids: list[int], confidence: float | None, unfinished: bool) -> GeneratedText:
        text = GeneratedText(self.decode(ids))
        text.confidence = confidence
        text.unfinished = unfinished
        return text

    def join(self, encoded: EncodedInput, outputs: list[GeneratedText]) -> GeneratedText:
        """Return what is written for a text, from what was written for each of its windows."""
        if len(outputs) == 1 and not encoded.windows[0].gap:
            return outputs[0]
        return join_texts(WindowTexts(outputs, encoded.windows, self.settings, self.decode))

    def next_round(self, outputs: Sequence[str]) -> dict[int, EncodedInput]:
        """Return, by their positions, the outputs that are summaries of parts, as the inputs to summarise next."""
        inputs = {}
        for position, output in enumerate(outputs):
            if not isinstance(output, PartSummaries):
                continue
            (encoded,) = self.encode([(str(output), None)])
            if len(encoded.windows) > _MAX_SHARE_LEFT * output.part_count:  # The rounds might never end.
                encoded = replace(encoded, windows=encoded.windows[:1], truncated=True)
            inputs[position] = encoded
        return inputs

    def work(self, texts: Sequence[TextAndPair]) -> Work[list[Result]]:
        results = yield from super().work(texts)
        while inputs := self.next_round([result.output for result in results]):
            of_round = yield from self._work_on(list(inputs.values()))
            for position, result in zip(inputs, of_round, strict=True):
                results[position] = result
        return results

    def decode(self, ids: list[int]) -> str:
        """Return the text of some ids, without the tokenizer's built-in special tokens."""
        markup = set(self.settings["markup_ids"])
        vocabulary_size = len(self.tokenizer)  # A model may have more outputs than its tokenizer has tokens.
        kept = [token_id for token_id in ids if token_id not in markup and token_id < vocabulary_size]
        return self.tokenizer.decode(kept, clean_up_tokenization_spaces=False)

    def record(self, output: str) -> Record:
        """Return the text as the `"prediction"`, with its `"confidence"`, and `"unfinished"` if it hit the limit."""
        record: Record = {"prediction": str(output)}
        if isinstance(output, GeneratedText) and output.confidence is not None:
            record["confidence"] = output.confidence
        if isinstance(output, GeneratedText) and output.unfinished:
            record["unfinished"] = True
        return record

    def respond(self, texts: list[str], results: list[Result], bare: bool) -> Any:
        """Return the generated texts under `key`, and under `"truncated"` the indices of any inputs that were cut."""
        outputs = [result.output if text.strip() else "" for text, result in zip(texts, results, strict=True)]
        response: dict[str, Any] = {self.key: outputs}
        truncated = [index for index, result in enumerate(results) if result.truncated]
        if truncated:
            response["truncated"] = truncated
        return response

    def schema(self) -> Schema:
        return object_of({self.key: list_of(TEXT)}, {"truncated": list_of(INTEGER)})


class AnswerHandler(TextHandler):
    """Responds with short answers, whose confidence is the probability of the whole answer."""

    tasks = ("qna",)
    windowing = "passage"
    key = "answer"
    per_token = False


class TranslationHandler(TextHandler):
    """Responds with translations."""

    tasks = ("translation",)
    windowing = "sentences"
    key = "translation"


class SummaryHandler(TextHandler):
    """Responds with summaries."""

    windowing = "summaries"
    key = "summary"


class SpanHandler(TextHandler):
    """Responds with the missing spans of each text, each after its sentinel."""

    tasks = ("mlm",)
    key = "spans"
    example_text = "Your <extra_id_0> here."
    example_output = "tokenizer.decode(model.generate(**inputs)[0], skip_special_tokens=False)"

    def decode(self, ids: list[int]) -> str:
        """Return the text after the decoder's start token."""
        return self.spell(ids[1:])

    def spell(self, ids: list[int]) -> str:
        """Return the text of some ids with their sentinels. End tokens between documents stay, and the last go."""
        end = len(ids)
        while end > 0 and ids[end - 1] in (self.tokenizer.pad_token_id, self.tokenizer.eos_token_id):
            end -= 1
        return self.tokenizer.decode(ids[:end], clean_up_tokenization_spaces=False)
