"""Conversations: `messages` of a role and a content, and ShareGPT's `conversations` of a sender and a value."""

from collections.abc import Container, Iterator
from itertools import product
from typing import Any, ClassVar

from datamodules.encoding.template import Filled, Part
from datamodules.sources.cells import BadRowError, cell_text
from datamodules.sources.layouts.base import RecordLayout

_LISTS = ("messages", "conversations", "conversation")
_FIELDS = (("role", "content"), ("from", "value"))
_SPEAKERS = {"human": "user", "developer": "system"} | dict.fromkeys(("gpt", "chatgpt", "model", "bot"), "assistant")
_SPARE_WORDS = 8
_CHARACTERS_A_TOKEN = 16

Turn = tuple[str, str]


def _content(content: Any) -> str:
    """A text, or a list of typed parts."""
    if not isinstance(content, list):
        return cell_text(content)
    for part in content:
        if isinstance(part, dict) and not isinstance(part.get("text"), str):
            raise BadRowError(f"a message has a part of the type {part.get('type')!r:.40}, which is no text")
    return "\n".join(cell_text(part["text"] if isinstance(part, dict) else part) for part in content)


def _enough(text: str, tokens: int | None, from_end: bool) -> str:
    """Return one end of a text, with more words, or else far more characters, than the model has room for."""
    if tokens is None:
        return text
    words = tokens + _SPARE_WORDS
    characters = _CHARACTERS_A_TOKEN * words
    if from_end:
        text = text[-characters:]
        dropped, *kept = text.rsplit(maxsplit=words) or [""]
        return text[len(dropped) :].lstrip() if len(kept) == words else text
    text = text[:characters]
    *kept, dropped = text.split(maxsplit=words) or [""]
    return text[: len(text) - len(dropped)] if len(kept) == words else text


def _prompts(turns: list[Turn], ends: Container[int], tokens: int | None) -> Iterator[str]:
    """Yield the input that the turns before each of `ends` make.

    A lone question is itself. Of a longer conversation, a cut takes the oldest turns. Each input keeps only enough of
    them to fill `tokens`, or a conversation would take the square of its length to store.
    """
    system = ""
    history = ""
    for at, (speaker, text) in enumerate(turns):
        if at + 1 in ends:
            parts = [Part(system, "field"), Part(history, "history"), Part(f"{speaker}: ", "words")]
            yield Filled.of([*parts, Part(text, "question")]) if at else text
        if at == 0 and speaker == "system":
            system = _enough(f"{speaker}: {text}", tokens, from_end=False) + "\n"
        else:
            history = _enough(f"{history}{speaker}: {text}\n", tokens, from_end=True)


class Chat(RecordLayout):
    """Each turn of the assistant is a target, and all before it the input. Only the last is predicted."""

    columns: ClassVar[dict[str, str]] = {"input": "conversation", "target": "reply"}

    def _keys(self) -> list[str]:
        pairs = ([f"{name}.{field}" for field in fields] for name, fields in product(_LISTS, _FIELDS))
        return next(([self.names[key] for key in pair] for pair in pairs if set(pair) <= self.names.keys()), [])

    def recognised(self) -> str | None:
        source, target = self.roles[0], self.roles[-1]
        has_own = all(any(map(role.answers_to, self.names)) for role in (source, target))
        is_chosen = any(map(source.is_told, self.names)) and not source.flag
        return "chat" if self._keys() and not has_own and not is_chosen else None

    def _turns(self, cells: dict[str, Any]) -> list[Turn]:
        speakers, contents = map(cells.get, self._keys())
        if not (isinstance(speakers, list) and isinstance(contents, list) and 0 < len(speakers) == len(contents)):
            raise BadRowError("it has no list of messages")
        names = [cell_text(each).strip().lower() for each in speakers]
        turns = [(_SPEAKERS.get(name, name), _content(each)) for name, each in zip(names, contents, strict=True)]
        system = cell_text(cells.get(self.names.get("system", "system")))
        return [("system", system)] * (bool(system.strip()) and turns[0][0] != "system") + turns

    def records(self, cells: dict[str, Any]) -> list[dict[str, Any]]:
        turns = self._turns(cells)
        ends = [at for at, (speaker, _) in enumerate(turns) if at and speaker == "assistant"]
        if self.roles[-1].optional:
            ends = [len(turns) - (len(turns) - 1 in ends)]
        elif not ends:
            raise BadRowError("the assistant answers nothing in it")
        others = {key: cell for key, cell in cells.items() if key not in self._keys()}
        replies = [*(text for _, text in turns), None]
        prompts = _prompts(turns, set(ends), self.roles[0].most_tokens)
        return [others | {"conversation": text, "reply": replies[end]} for text, end in zip(prompts, ends, strict=True)]
