"""A generated text for each text, by the part of a mixture that the text is for."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Any, cast

from datamodules.encoding.inputs import TextAndPair
from lit_models.handlers.base import Handler, Result, Work
from lit_models.handlers.parts import ForPart, generation_config_of_part, settings_of_part
from lit_models.handlers.schemas import INTEGER, TEXT, Schema, list_of, object_of
from lit_models.handlers.text import TextHandler


class MixtureHandler(TextHandler):
    """Hands each text to the handler of its part's own task, and responds as that does."""

    reads_whole_texts = True

    @cached_property
    def _handlers(self) -> dict[str, TextHandler]:
        handlers = {}
        for part in self.settings["parts"]:
            settings = settings_of_part(self.settings, part)
            model = copy.copy(self.model)  # It shares the weights.
            if "engine" in settings:
                model.search_options = settings["engine"]["parts"][part]
            else:
                model.generation_config = generation_config_of_part(self.model.generation_config, settings)
            handlers[part] = cast(TextHandler, Handler.named_by(settings)(model, self.tokenizer, settings))
        return handlers

    def work(self, texts: Sequence[TextAndPair]) -> Work[list[Result]]:
        inputs = [cast(ForPart, text) for text, _ in texts]
        results: dict[int, Result] = {}
        for part in {text.part for text in inputs}:
            indices = [index for index, text in enumerate(inputs) if text.part == part]
            of_part = yield from self._handlers[part].work([(inputs[index].text, None) for index in indices])
            results.update(zip(indices, of_part, strict=True))
        return [results[index] for index in range(len(inputs))]

    def respond(self, texts: list[str], results: list[Result], bare: bool) -> Any:
        return self._handlers[cast(ForPart, texts[0]).part].respond(texts, results, bare)

    def schema(self) -> Schema:
        texts = {handler.key: list_of(TEXT) for handler in self._handlers.values()}
        return object_of({}, texts | {"truncated": list_of(INTEGER)})
