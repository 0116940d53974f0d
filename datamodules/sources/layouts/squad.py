"""SQuAD 1 and 2: articles of paragraphs, each with its questions."""

import re
from typing import Any

from datamodules.sources.cells import BadRowError
from datamodules.sources.layouts.json_records import JsonRecords


def _record(title: Any, context: Any, asked: dict[str, Any]) -> dict[str, Any]:
    """An empty list of answers says that there is none, and None that they are not known."""
    answers = list(dict.fromkeys(answer["text"] for answer in asked.get("answers") or ()))
    known = [] if asked.get("is_impossible") is True else answers or None
    return {"id": asked.get("id"), "title": title, "question": asked["question"], "context": context, "answers": known}


class Squad(JsonRecords):
    """A row for each question, with its `id`, `title`, `context` and `answers`."""

    template = "question: {question} context: {context}"

    def recognised(self) -> str | None:
        is_squad = all(re.search(rf'"{key}"\s*:\s*\[', self.head) for key in ("data", "paragraphs", "qas"))
        return "SQuAD" if is_squad and super().recognised() == "JSON" else None

    def records(self, value: Any, is_whole_file: bool) -> list[Any]:
        if is_whole_file:
            return [record for article in super().records(value, True) for record in self.records(article, False)]
        try:
            paragraphs = value["paragraphs"]
            return [_record(value.get("title"), each["context"], asked) for each in paragraphs for asked in each["qas"]]
        except (KeyError, TypeError, AttributeError) as error:
            lacks = f"lacks {error}" if isinstance(error, KeyError) else "is not laid out as SQuAD's are"
            raise BadRowError(f"the article that begins here {lacks}") from None
