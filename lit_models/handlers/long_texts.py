"""A generated text, and how one is made of the texts that a model has written for the windows of a long input."""

import math
from collections.abc import Sequence

from datamodules.encoding.answers import PassageWindows

_SMALLEST_CONFIDENCE = 1e-9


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


def best_answer(answers: Sequence[GeneratedText], windows: PassageWindows) -> GeneratedText:
    """Return the best of the answers that are quotes from their windows. The order of the windows does not matter.

    A model that has never seen a passage without an answer is sure of a wrong one there. So an answer's log
    probability is added to its window's relevance. Most windows rightly have no answer, so an empty one is taken
    only if none is a quote.
    """

    def rank(number: int) -> tuple[bool, bool, float, str]:
        answer = answers[number]
        score = math.log((answer.confidence or 0) + _SMALLEST_CONFIDENCE) + windows.relevance[number]
        return windows.holds(number, answer), bool(answer.strip()), score, answer

    return answers[max(range(len(answers)), key=rank)]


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
