"""A generated text, and how one is made of the texts that a model has written for the windows of a long input."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from datamodules.encoding.answers import PassageWindows
from datamodules.encoding.template import Template
from datamodules.encoding.windows import Window, Windowing
from lit_models.handlers.settings import ServingSettings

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


@dataclass(frozen=True)
class WindowTexts:
    """The texts that a model has written for the windows of one input.

    Attributes:
        texts: One for each of the `windows`.
        settings: The model's serving settings.
        decode: Turns token ids into a text.
    """

    texts: Sequence[GeneratedText]
    windows: Sequence[Window]
    settings: ServingSettings
    decode: Callable[[list[int]], str]


def _join_answers(written: WindowTexts) -> GeneratedText:
    template = written.settings.get("input_template")
    template_words = Template(template).words if template else ""
    fixed_text = f"{written.settings['prefix']} {template_words}"
    passages = PassageWindows([window.ids for window in written.windows], written.decode, fixed_text)
    return best_answer(written.texts, passages)


def _join_sentences(written: WindowTexts) -> GeneratedText:
    return joined_sentences(written.texts, [window.gap for window in written.windows])


def _join_summaries(written: WindowTexts) -> GeneratedText:
    return PartSummaries.of(written.texts)


JOINS: dict[Windowing, Callable[[WindowTexts], GeneratedText]] = {
    "passage": _join_answers,
    "sentences": _join_sentences,
    "summaries": _join_summaries,
}
"""The kinds of window that a generating model can read, each with the function that makes one text of theirs."""


def join_texts(written: WindowTexts) -> GeneratedText:
    """Return the text for a whole input. If the settings name none of the `JOINS`, that is the best answer."""
    windowing = written.settings.get("windowing") or "passage"
    join = JOINS.get(windowing, _join_answers)
    return join(written)
