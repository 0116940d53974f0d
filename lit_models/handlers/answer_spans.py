"""An answer that is a stretch of its passage.

A span's score is the logit that it starts at its first token plus the logit that it ends at its last. The best span of
all windows is the answer. The score of a window's first token stands for "no answer here".
"""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import regex
from numpy.lib.stride_tricks import sliding_window_view

from datamodules.encoding.inputs import EncodedInput, TextAndPair
from datamodules.encoding.questions import QuestionEncoder
from lit_models.handlers.base import Handler, softmax
from lit_models.handlers.records import Record
from lit_models.handlers.schemas import INTEGER, NUMBER, TEXT, TRUNCATED, Schema, list_of, object_of

USUAL_ANSWER_LENGTH = 30
"""The most tokens of an answer in the scripts that published models were scored with."""

_GRAPHEME = regex.compile(r"\X")
_LONGEST_GRAPHEME = 32


class ScoredWindow(NamedTuple):
    """A window's `token_spans`, and `[tokens, 2]` logits: that the answer starts at each token, and ends at it."""

    token_spans: np.ndarray
    logits: np.ndarray

    @property
    def is_passage(self) -> np.ndarray:
        """Whether each token has characters of the passage."""
        return self.token_spans[:, 1] > self.token_spans[:, 0]

    def probability(self, first: int, last: int) -> float:
        """Return the probability of a span, where an answer can start and end in the passage or be none."""
        is_possible = self.is_passage
        is_possible[0] = True
        starts, ends = softmax(np.where(is_possible, self.logits.T, -np.inf))
        return float(starts[first] * ends[last])


class Answer(NamedTuple):
    """Some characters of a passage. If there is no answer, the text is empty and has no place."""

    text: str
    start: int | None
    end: int | None
    probability: float


class _Candidate(NamedTuple):
    """The tokens from `first` to `last` of a window."""

    score: float
    window: ScoredWindow
    first: int
    last: int


def _best_span(window: ScoredWindow, max_length: int) -> _Candidate:
    starts, ends = np.where(window.is_passage, window.logits.T, -np.inf)
    max_length = min(max_length, len(ends))
    padded_ends = np.concatenate([ends, np.full(max_length - 1, -np.inf)])
    scores = starts[:, None] + sliding_window_view(padded_ends, max_length)  # By first token and by length.
    first, further_tokens = divmod(int(scores.argmax()), max_length)
    return _Candidate(scores[first, further_tokens], window, first, first + further_tokens)


def _grapheme_around(passage: str, position: int) -> tuple[int, int]:
    """Return the start and the end of what a reader sees as one character, such as a letter with its accents."""
    matches = _GRAPHEME.finditer(passage, max(0, position - _LONGEST_GRAPHEME), position + _LONGEST_GRAPHEME)
    return next(match.span() for match in matches if match.end() > position)


def place_of(passage: str, token_spans: np.ndarray, first: int, last: int) -> tuple[int, int]:
    """Return the characters of some tokens, without the spaces around them.

    A tokenizer may drop an accent or split an emoji, so the ends are moved out to whole characters.
    """
    start = int(token_spans[first, 0])
    end = int(token_spans[last, 1])
    text = passage[start:end]
    if text.strip():
        start += len(text) - len(text.lstrip())
        end -= len(text) - len(text.rstrip())
    return _grapheme_around(passage, start)[0], _grapheme_around(passage, end - 1)[1]


class AnswerSpanHandler(Handler):
    """Responds with each answer's text as its "prediction", with its "start", "end" and "probability"."""

    loader = "AutoModelForQuestionAnswering"
    blank: ClassVar[Record] = {"prediction": "", "start": None, "end": None, "probability": 0.0}
    windowing = "spans"
    reads_whole_texts = True
    example_text = "Your question here?"
    example_output = (
        "tokenizer.decode(inputs.input_ids[0, (out := model(**inputs)).start_logits.argmax() : "
        "out.end_logits.argmax() + 1])"
    )

    def encode(self, texts: Sequence[TextAndPair]) -> list[EncodedInput]:
        encoder = QuestionEncoder(
            self.tokenizer,
            limit=self.settings["max_input_length"],
            as_text=self.settings.get("special_as_text", []),
            slides=self.settings.get("windowing") is not None,
        )
        return encoder.inputs(texts)

    def run(self, inputs: dict[str, Any]) -> list[np.ndarray]:
        """Return the `[tokens, 2]` logits of each window. An engine has the two kinds in one array already."""
        outputs = self.model(**inputs)
        if "engine" in self.settings:
            logits = outputs.logits
        else:
            logits = np.stack([outputs.start_logits.tolist(), outputs.end_logits.tolist()], axis=-1)
        masks = np.array(inputs["attention_mask"].tolist(), dtype=bool)
        return [row[mask] for row, mask in zip(logits, masks, strict=True)]

    def join(self, encoded: EncodedInput, outputs: list[np.ndarray]) -> Answer:
        pairs = zip(encoded.windows, outputs, strict=True)
        return self.answer(encoded.pair or "", [ScoredWindow(window.token_spans, logits) for window, logits in pairs])

    def answer(self, passage: str, windows: Sequence[ScoredWindow]) -> Answer:
        """Return the best span of all windows.

        Most windows of a long passage rightly have no answer. So there is none only if the window that is least sure
        of that still gives it a higher score than the best span has.
        """
        spans = (_best_span(window, self.settings["max_answer_length"]) for window in windows)
        best = max(spans, key=lambda candidate: candidate.score)
        least_sure = min(windows, key=lambda window: window.logits[0].sum())
        prefers_none = self.settings["allow_no_answer"] and least_sure.logits[0].sum() > best.score
        if prefers_none or not np.isfinite(best.score):  # An empty passage has no span.
            return Answer("", None, None, least_sure.probability(0, 0))
        start, end = place_of(passage, best.window.token_spans, best.first, best.last)
        return Answer(passage[start:end], start, end, best.window.probability(best.first, best.last))

    def record(self, output: Answer) -> Record:
        probability = round(output.probability, 6)
        return {"prediction": output.text, "start": output.start, "end": output.end, "probability": probability}

    def schema(self) -> Schema:
        offset = {"anyOf": [INTEGER, {"type": "null"}]}
        return list_of(
            object_of({"prediction": TEXT, "start": offset, "end": offset, "probability": NUMBER}, TRUNCATED)
        )
