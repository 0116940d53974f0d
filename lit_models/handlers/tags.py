"""A tag for each word of a text, and the entities that the tags make."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from datamodules.encoding.inputs import EncodedInput, TextAndPair, encode_words
from datamodules.encoding.tags import TagScheme
from datamodules.encoding.words import WordSplitting
from lit_models.handlers.base import Handler, Result
from lit_models.handlers.records import Entity, Record
from lit_models.handlers.schemas import INTEGER, TEXT, Schema, list_of, object_of


@dataclass
class TaggedText:
    """A text, where each of its words begins and ends, and the id of each word's tag."""

    text: str
    word_spans: Sequence[Sequence[int]]
    tag_ids: list[int]


class TagHandler(Handler):
    """Responds with the "tags", "words" and "entities", or to a bare request with the entities. No text is cut."""

    loader = "AutoModelForTokenClassification"
    blank: ClassVar[Record] = {"prediction": [], "words": [], "entities": []}
    reads_whole_texts = True
    example_output = (
        "list(zip(inputs.tokens(), map(model.config.id2label.get, model(**inputs).logits[0].argmax(-1).tolist())))"
    )

    @classmethod
    def example_arguments(cls, text: str) -> str:
        """Hand the text over as words, which is how the model was trained."""
        words = [text[start:end] for start, end in WordSplitting().split(text)]
        return f"{words!r}, is_split_into_words=True"

    @cached_property
    def _scheme(self) -> TagScheme:
        return TagScheme(self.label_names)

    def encode(self, texts: Sequence[TextAndPair]) -> list[EncodedInput]:
        return encode_words(
            self.tokenizer,
            [text for text, _ in texts],
            limit=self.settings["max_input_length"],
            as_text=self.settings.get("special_as_text", []),
            splitting=WordSplitting.from_stored(self.settings.get("word_splitting")),
        )

    def run(self, inputs: dict[str, Any]) -> list[list[int]]:
        """Return the id of the likeliest tag for each token of each window."""
        tag_ids = self.model(**inputs).logits.argmax(-1)
        return [row[mask == 1].tolist() for row, mask in zip(tag_ids, inputs["attention_mask"], strict=True)]

    def join(self, encoded: EncodedInput, outputs: list[list[int]]) -> TaggedText:
        """Give each word the tag of its first token, in the window that tags it."""
        tag_ids = []
        for window, by_token in zip(encoded.windows, outputs, strict=True):
            tag_ids += [by_token[position] for position in window.first_tokens]
        return TaggedText(encoded.text, encoded.word_spans or [], tag_ids)

    def record(self, output: TaggedText) -> Record:
        words = [output.text[start:end] for start, end in output.word_spans]
        tags = [self.label_names[tag_id] for tag_id in output.tag_ids]
        entities: list[Entity] = []
        for chunk in self._scheme.chunks(tags):
            start = output.word_spans[chunk.first][0]
            end = output.word_spans[chunk.last][1]
            entities.append({"text": output.text[start:end], "label": chunk.label, "start": start, "end": end})
        return {"words": words, "prediction": tags, "entities": entities}

    def respond(self, texts: list[str], results: list[Result], bare: bool) -> Any:
        records = [self.record(result.output) for result in results]
        if bare:
            return [record["entities"] for record in records]
        return [
            {"tags": record["prediction"], "words": record["words"], "entities": record["entities"]}
            for record in records
        ]

    def schema(self) -> Schema:
        entities = list_of(object_of({"text": TEXT, "label": TEXT, "start": INTEGER, "end": INTEGER}))
        fields = {"tags": list_of(TEXT | {"enum": self.label_names}), "words": list_of(TEXT), "entities": entities}
        return {"anyOf": [list_of(object_of(fields)), list_of(entities)]}
