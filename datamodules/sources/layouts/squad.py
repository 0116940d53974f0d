"""Reads SQuAD 1 and 2: articles of paragraphs, each paragraph with its questions."""

import re
from typing import Any

from datamodules.sources.cells import BadRowError
from datamodules.sources.layouts.json_records import JsonRecords


def _answers(question: dict[str, Any]) -> list[Any] | None:
    """Return the distinct answers. An empty list says that there is no answer, and None that they are not known."""
    texts = [answer["text"] for answer in question.get("answers") or ()]
    distinct_texts = list(dict.fromkeys(texts))
    if question.get("is_impossible") is True:
        return []
    return distinct_texts or None


def _starts(question: dict[str, Any], texts: list[Any] | None) -> list[Any]:
    """Return the first offset that the question gives for each of its distinct answers."""
    starts = {answer["text"]: answer.get("answer_start") for answer in reversed(question.get("answers") or ())}
    return [starts[text] for text in texts or ()]


def _article_records(article: Any, with_starts: bool) -> list[dict[str, Any]]:
    records = []
    try:
        for paragraph in article["paragraphs"]:
            for question in paragraph["qas"]:
                context = paragraph["context"]
                answers = _answers(question)
                records.append(
                    {
                        "id": question.get("id"),
                        "title": article.get("title"),
                        "question": question["question"],
                        "context": context,
                        "answers": answers,
                    }
                )
                if with_starts:
                    records[-1]["answer_start"] = _starts(question, answers)
    except KeyError as missing_key:
        raise BadRowError(f"the article that begins here lacks {missing_key}") from None
    except (TypeError, AttributeError):
        raise BadRowError("the article that begins here is not laid out as SQuAD's are") from None
    return records


class Squad(JsonRecords):
    """Makes a row of each question, with its `id`, `title`, `context` and `answers`.

    Only a task that marks answers gets their `answer_start` too. Another could take that column for one of its own.
    """

    template = "question: {question} context: {context}"

    def recognised(self) -> str | None:
        is_squad = all(re.search(rf'"{key}"\s*:\s*\[', self.head) for key in ("data", "paragraphs", "qas"))
        return "SQuAD" if is_squad and super().recognised() == "JSON" else None

    def records(self, value: Any, is_whole_file: bool) -> list[Any]:
        records = []
        with_starts = self.roles[-1].holds == "answers"
        for article in super().records(value, is_whole_file):
            records += _article_records(article, with_starts)
        return records
