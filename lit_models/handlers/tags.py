"""A tag for each word of a text, and the entities that the tags make."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from datamodules.encoding.inputs import EncodedInput, TextAndPair, encode_words
from datamodules.encoding.words import split_words
from lit_models.handlers.base import Handler, Result
from lit_models.handlers.records import Entity, Record
from lit_models.handlers.schemas import INTEGER, TEXT, Schema, list_of, object_of

_PREFIXES = {"B": "B", "I": "I", "E": "E", "L": "E", "S": "S", "U": "S"}
"""For the prefix of a tag in any scheme, that of BIOES: beginning, inside, end or single."""


class Chunk(NamedTuple):
    """An entity, by the indices of its first and its last word."""

    label: str
    first: int
    last: int


class TagScheme:
    """Reads BIO, IOB1, BIOES and BILOU as conlleval and seqeval do.

    Tags may have no prefix. If there is an O among them, a run of one tag is one entity. Otherwise each word is an
    entity, as with parts of speech.
    """

    def __init__(self, names: Iterable[str]) -> None:
        names = list(names)
        are_bare_prefixes = set(names) <= {"O", *_PREFIXES}
        implied_prefix = "I" if "O" in names else "S"
        self._prefix_and_label = {}
        for name in names:
            has_label = name[1:2] == "-" and len(name) > 2
            if name[:1] in _PREFIXES and (are_bare_prefixes or has_label):
                self._prefix_and_label[name] = (_PREFIXES[name[0]], name[2:] or "_")
            else:
                self._prefix_and_label[name] = (implied_prefix, name)

    def chunks(self, tags: Sequence[str]) -> list[Chunk]:
        """Return the entities that a text's tags make."""
        chunks: list[Chunk] = []
        open_label = None
        for index, tag in enumerate(tags):
            if tag == "O":
                open_label = None
                continue
            prefix, label = self._prefix_and_label[tag]
            if prefix in "IE" and label == open_label:
                chunks[-1] = Chunk(label, chunks[-1].first, index)
            else:
                chunks.append(Chunk(label, index, index))
            open_label = label if prefix in "BI" else None
        return chunks

    def entities(self, text: str, word_spans: Sequence[Sequence[int]], tags: Sequence[str]) -> list[Entity]:
        """Return the entities with their offsets in `text`."""
        entities: list[Entity] = []
        for chunk in self.chunks(tags):
            start = word_spans[chunk.first][0]
            end = word_spans[chunk.last][1]
            entities.append({"text": text[start:end], "label": chunk.label, "start": start, "end": end})
        return entities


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
    most_characters = 100_000
    example_output = (
        "list(zip(inputs.tokens(), map(model.config.id2label.get, model(**inputs).logits[0].argmax(-1).tolist())))"
    )

    @classmethod
    def example_arguments(cls, text: str) -> str:
        """Hand the text over as words, which is how the model was trained."""
        words = [text[start:end] for start, end in split_words(text)]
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
        entities = self._scheme.entities(output.text, output.word_spans, tags)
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
