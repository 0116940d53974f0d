"""A generated text, and how one is made of the texts that a model has written for the windows of a long input."""

import math
from collections.abc import Sequence

from datamodules.encoding.answers import comparable


class GeneratedText(str):
    """A text, with the model's confidence in it, and whether it was stopped by the limit of new tokens."""

    confidence: float | None = None
    unfinished: bool = False


class PartSummaries(GeneratedText):
    """The summaries of a document's parts, one after another. They have yet to be summarised together."""

    part_count: int

    @classmethod
    def of(cls, summaries: Sequence[str]) -> "PartSummaries":
        joined = cls(" ".join(summaries))
        joined.part_count = len(summaries)
        return joined


def best_answer(answers: Sequence[GeneratedText], text: str) -> GeneratedText:
    """Return the likeliest answer that is a quote from the text. The order of the answers does not matter.

    Most windows rightly have no answer, so an empty one is taken only if none is a quote. Last come all others.
    """
    likeliest_first = sorted(answers, key=lambda answer: (answer.confidence or 0.0, answer), reverse=True)
    words = comparable(text)
    for answer in likeliest_first:
        if answer.strip() and comparable(answer) in words:
            return answer
    empty_answers = [answer for answer in likeliest_first if not answer.strip()]
    return empty_answers[0] if empty_answers else likeliest_first[0]


def joined_sentences(sentences: Sequence[GeneratedText], gaps: Sequence[str]) -> GeneratedText:
    """Put translated sentences together, with what stood between the originals.

    The confidence is the geometric mean of theirs.
    """
    leading, *between = gaps
    pieces = [leading, sentences[0]]
    for gap, sentence in zip(between, sentences[1:], strict=True):
        pieces += [gap or " ", sentence]  # Chinese has nothing between its sentences.
    whole = GeneratedText("".join(pieces))
    whole.unfinished = any(sentence.unfinished for sentence in sentences)
    confidences = [sentence.confidence for sentence in sentences if sentence.confidence is not None]
    if len(confidences) == len(sentences):
        whole.confidence = round(math.prod(confidence ** (1 / len(sentences)) for confidence in confidences), 6)
    return whole
