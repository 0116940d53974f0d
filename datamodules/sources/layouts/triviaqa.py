"""TriviaQA's answers, each with its aliases."""

from typing import Any

from datamodules.sources.layouts.base import RecordLayout


class TriviaQA(RecordLayout):
    """The answer is trained on, and any alias counts as right."""

    def recognised(self) -> str | None:
        is_meant = self.roles[-1].given is None or self.roles[-1].is_told("answer.value")
        return "TriviaQA" if is_meant and {"answer.value", "answer.aliases"} <= self.names.keys() else None

    def records(self, cells: dict[str, Any]) -> list[dict[str, Any]]:
        others, key = dict(cells), self.names["answer.value"]
        answer, aliases = others.get(key), others.pop(self.names["answer.aliases"], None)
        if isinstance(aliases, list) and answer:
            others[key] = [answer, *(alias for alias in aliases if alias != answer)]
        return [others]
