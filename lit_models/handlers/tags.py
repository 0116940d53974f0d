"""A tag for each word of a text, and the entities that the tags make."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from datamodules.encoding.inputs import EncodedInput, TextAndPair, encode_words
from datamodules.encoding.tags import TagScheme
from datamodules.encoding.words import WordSplitting
from lit_models.handlers.base import Handler, Result, softmax
from lit_models.handlers.records import Entity, Record
from lit_models.handlers.schemas import INTEGER, NUMBER, TEXT, Schema, list_of, object_of


@dataclass
class TaggedText:
    """A text, where each of its words begins and ends, and the id of each word's tag, with any probability."""

    text: str
    word_spans: Sequence[Sequence[int]]
    tag_ids: list[int]
    probabilities: list[float] | None = None


def likeliest_tags(logits: Any) -> np.ndarray:
    """Return for each row of logits the id of the likeliest tag, and its probability."""
    probabilities = softmax(logits)
    return np.stack([probabilities.argmax(axis=-1), probabilities.max(axis=-1)], axis=-1)


def tagged_text(text: str, word_spans: Sequence[Sequence[int]], tags: np.ndarray) -> TaggedText:
    """Return a text with the `likeliest_tags` of its words."""
    return TaggedText(text, word_spans, tag_ids=tags[:, 0].astype(int).tolist(), probabilities=tags[:, 1].tolist())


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

    def run(self, inputs: dict[str, Any]) -> list[np.ndarray]:
        """Return the `likeliest_tags` of the tokens of each window."""
        logits = self.model(**inputs).logits
        if not isinstance(logits, np.ndarray):
            logits = logits.detach().float().cpu().numpy()
        is_token = np.array(inputs["attention_mask"].tolist()) == 1
        return [row[mask] for row, mask in zip(likeliest_tags(logits), is_token, strict=True)]

    def join(self, encoded: EncodedInput, outputs: list[np.ndarray]) -> TaggedText:
        """Give each word the tag of its first token, in the window that tags it."""
        windows = zip(encoded.windows, outputs, strict=True)
        tags = np.concatenate([by_token[list(window.first_tokens)] for window, by_token in windows])
        return tagged_text(encoded.text, encoded.word_spans or [], tags)

    def record(self, output: TaggedText) -> Record:
        words = [output.text[start:end] for start, end in output.word_spans]
        tags = [self.label_names[tag_id] for tag_id in output.tag_ids]
        entities: list[Entity] = []
        for chunk in self._scheme.chunks(tags):
            start = output.word_spans[chunk.first][0]
            end = output.word_spans[chunk.last][1]
            entity: Entity = {"text": output.text[start:end], "label": chunk.label, "start": start, "end": end}
            if output.probabilities is not None:
                entity["probability"] = round(min(output.probabilities[chunk.first : chunk.last + 1]), 6)
            entities.append(entity)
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
        entity = {"text": TEXT, "label": TEXT, "start": INTEGER, "end": INTEGER, "probability": NUMBER}
        entities = list_of(object_of(entity))
        fields = {"tags": list_of(TEXT | {"enum": self.label_names}), "words": list_of(TEXT), "entities": entities}
        return {"anyOf": [list_of(object_of(fields)), list_of(entities)]}
