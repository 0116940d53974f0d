"""Reads TriviaQA's answers, each with its aliases."""

from typing import Any

from datamodules.sources.layouts.base import RecordLayout

_ANSWER = "answer.value"
_ALIASES = "answer.aliases"


class TriviaQA(RecordLayout):
    """Puts the answer and its aliases into one list. The answer is trained on, and any alias counts as right."""

    def recognised(self) -> str | None:
        if _ANSWER not in self.names or _ALIASES not in self.names:
            return None
        target = self.roles[-1]
        return "TriviaQA" if target.given is None or target.is_told(_ANSWER) else None

    def records(self, cells: dict[str, Any]) -> list[dict[str, Any]]:
        record = dict(cells)
        answer_key = self.names[_ANSWER]
        answer = record.get(answer_key)
        aliases = record.pop(self.names[_ALIASES], None)
        if answer and isinstance(aliases, list):
            other_answers = [alias for alias in aliases if alias != answer]
            record[answer_key] = [answer, *other_answers]
        return [record]
