"""A tag for each word of a text, and the entities that the tags make."""

from collections.abc import Iterable, Sequence
from typing import Any

from datamodules.encoding.words import Window, WordEncoder, split_words
from lit_models.handlers.base import INTEGER, TEXT, Handler, Result, list_of, object_of

_WINDOWS_AT_ONCE = 16
_PREFIXES = {"B": "B", "I": "I", "E": "E", "L": "E", "S": "S", "U": "S"}


class TagScheme:
    """Reads BIO, IOB1, BIOES and BILOU as conlleval and seqeval do.

    Of tags without a prefix, a run is one entity where there is an O, and else each word is, as with parts of speech.
    """

    def __init__(self, names: Iterable[str]) -> None:
        names = list(names)
        untyped = set(names) <= {"O", *_PREFIXES}
        self._parts = {name: ("I" if "O" in names else "S", name) for name in names}
        for name in names:
            if name[:1] in _PREFIXES and (untyped or (name[1:2] == "-" and name[2:])):
                self._parts[name] = _PREFIXES[name[0]], name[2:] or "_"

    def chunks(self, tags: Sequence[str]) -> list[tuple[str, int, int]]:
        """The label, the first word and the last word of each entity."""
        found, open_label = list[tuple[str, int, int]](), None
        for at, tag in enumerate(tags):
            prefix, label = self._parts[tag]
            if tag != "O" and prefix in "IE" and label == open_label:
                found[-1] = label, found[-1][1], at
            elif tag != "O":
                found.append((label, at, at))
            open_label = label if tag != "O" and prefix in "BI" else None
        return found

    def entities(self, text: str, words: Sequence[Sequence[int]], tags: Sequence[str]) -> list[dict[str, Any]]:
        """With their offsets in `text`, from those of its words."""
        spans = ((label, words[first][0], words[last][1]) for label, first, last in self.chunks(tags))
        return [{"text": text[start:end], "label": label, "start": start, "end": end} for label, start, end in spans]


class TagHandler(Handler):
    """An object with its "tags", "words" and "entities", or just the entities for a bare request. No text is cut."""

    loader = "AutoModelForTokenClassification"
    most_characters = 100_000
    example_output = (
        "list(zip(inputs.tokens(), map(model.config.id2label.get, model(**inputs).logits[0].argmax(-1).tolist())))"
    )

    @classmethod
    def example_arguments(cls, text: str) -> str:
        """The model was trained on words, and a word's tag is that of its first token."""
        return f"{[text[start:end] for start, end in split_words(text)]!r}, is_split_into_words=True"

    def _tags(self, windows: list[Window]) -> list[list[str]]:
        inputs, names = self.inputs([window.ids for window in windows]), self.model.config.id2label
        best = self.model(**inputs).logits.argmax(-1)
        rows = (row[mask == 1].tolist() for row, mask in zip(best, inputs["attention_mask"], strict=True))
        return [[names[row[at]] for at in window.first_tokens] for row, window in zip(rows, windows, strict=True)]

    def results(self, texts: list[tuple[str, str | None]]) -> list[Result]:
        spans = [split_words(text) for text, _ in texts]
        words = [[text[start:end] for start, end in found] for (text, _), found in zip(texts, spans, strict=True)]
        encode = WordEncoder(
            self.tokenizer, self.settings["max_input_length"], self.settings.get("special_as_text", ())
        )
        windows = [window for each in encode(words) for window in each]
        batches = (windows[at : at + _WINDOWS_AT_ONCE] for at in range(0, len(windows), _WINDOWS_AT_ONCE))
        tagged = (tag for batch in batches for tags in self._tags(batch) for tag in tags)
        scheme, results = TagScheme(self.model.config.id2label.values()), []
        for (text, _), found, spelled in zip(texts, spans, words, strict=True):
            tags = [next(tagged) for _ in found]
            results.append(
                Result({"tags": tags, "words": spelled, "entities": scheme.entities(text, found, tags)}, False)
            )
        return results

    def respond(self, texts: list[str], results: list[Result], bare: bool) -> Any:
        return [result.output["entities"] if bare else result.output for result in results]

    def schema(self) -> dict[str, Any]:
        entities = list_of(object_of({"text": TEXT, "label": TEXT} | {"start": INTEGER, "end": INTEGER}))
        tags = list_of(TEXT | {"enum": list(self.model.config.id2label.values())})
        return {
            "anyOf": [
                list_of(object_of({"tags": tags, "words": list_of(TEXT), "entities": entities})),
                list_of(entities),
            ]
        }

    def record(self, text: str, result: Result) -> dict[str, Any]:
        found = result.output
        return {"words": found["words"], "prediction": found["tags"], "entities": found["entities"]}
