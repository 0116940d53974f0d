"""Conversations: `messages` of a role and a content, and ShareGPT's `conversations` of a sender and a value."""

from itertools import product
from typing import Any, ClassVar

from datamodules.sources.cells import BadRowError, cell_text
from datamodules.sources.layouts.base import RecordLayout
from datamodules.template import Filled, Part

_LISTS = ("messages", "conversations", "conversation")
_FIELDS = (("role", "content"), ("from", "value"))
_SPEAKERS = {"human": "user", "developer": "system"} | dict.fromkeys(("gpt", "chatgpt", "model", "bot"), "assistant")
Turn = tuple[str, str]


def _content(content: Any) -> str:
    """A text, or a list of typed parts."""
    if not isinstance(content, list):
        return cell_text(content)
    for part in content:
        if isinstance(part, dict) and not isinstance(part.get("text"), str):
            raise BadRowError(f"a message has a part of the type {part.get('type')!r:.40}, which is no text")
    return "\n".join(cell_text(part["text"] if isinstance(part, dict) else part) for part in content)


def _prompt(turns: list[Turn]) -> str:
    """A lone question is itself. Of a longer conversation, a cut takes the oldest turns."""
    *earlier, (speaker, last) = turns
    if not earlier:
        return last
    lines, opens = [f"{speaker}: {text}\n" for speaker, text in earlier], earlier[0][0] == "system"
    before = [Part("".join(lines[:opens]), "field"), Part("".join(lines[opens:]), "history")]
    return Filled.of([*before, Part(f"{speaker}: ", "words"), Part(last, "question")])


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
        return [others | {"conversation": _prompt(turns[:end]), "reply": replies[end]} for end in ends]
