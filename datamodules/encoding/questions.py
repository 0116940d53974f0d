"""Questions on passages, as windows whose tokens know where in the passage they stand.

A window is the pair of a question and a stretch of its passage. A passage is tokenised once for all its questions.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from datamodules.encoding.inputs import EncodedInput, TextAndPair
from datamodules.encoding.text import Frame, TextEncoder
from datamodules.encoding.windows import Window, in_pieces, overlapping_cuts


class Passage(NamedTuple):
    """The tokens of a passage, or of a stretch of one.

    Attributes:
        ids: The tokens, without special ones.
        spans: `[tokens, 2]`: the characters of the whole passage at which each token begins and ends.
    """

    ids: np.ndarray
    spans: np.ndarray

    def stretch(self, start: int, width: int) -> "Passage":
        """Return up to `width` tokens from the token `start` on."""
        return Passage(self.ids[start : start + width], self.spans[start : start + width])


@dataclass
class Question:
    """A tokenised question, and how its passage is cut into windows.

    Attributes:
        ids: The tokens of the question that are in each window.
        starts: The token of the passage at which each window begins.
        width: The most tokens of the passage in a window.
        length: The tokens that the question and the passage would have as one sequence.
        truncated: Whether some of them are in no window.
    """

    ids: list[int]
    passage: Passage
    starts: list[int]
    width: int
    length: int
    truncated: bool


def passage_position(frame: Frame, question_length: int) -> int:
    """Return the position in a window of its first token of the passage."""
    before, between, _ = frame.tokens
    return len(before) + question_length + len(between)


def window_of(frame: Frame, question_ids: list[int], stretch: Passage) -> Window:
    """Return the window of a question and a stretch of its passage."""
    ids, types = frame.around([question_ids, stretch.ids.tolist()])
    token_spans = np.zeros((len(ids), 2), dtype=np.int32)
    position = passage_position(frame, len(question_ids))
    token_spans[position : position + len(stretch.ids)] = stretch.spans
    return Window(ids, types=types, token_spans=token_spans)


class QuestionEncoder:
    """Tokenises questions with their passages.

    Args:
        tokenizer: Any of `transformers` that gives offsets.
        limit: The most tokens of a window.
        as_text: Special tokens that are ordinary text where a text spells them.
        slides: Whether a long passage is read in overlapping windows. If not, it is truncated.

    Attributes:
        frame: The special tokens around a question and a passage.
    """

    def __init__(self, tokenizer: Any, limit: int, as_text: Collection[int], slides: bool) -> None:
        self._encoder = TextEncoder(tokenizer, limit, as_text)
        self.frame = self._encoder.frame(2)
        self._room = limit - self.frame.length
        self._slides = slides

    def __call__(self, texts: Sequence[TextAndPair]) -> list[Question]:
        """Tokenise each question and its passage. Questions on one passage share its `Passage`."""
        passages = {text: self._passage(text) for text in dict.fromkeys(pair or "" for _, pair in texts)}
        # No window has room for more of a question than its first piece.
        question_ids = self._encoder.pieces([next(in_pieces(question)) for question, _ in texts])
        return [self._question(ids, passages[pair or ""]) for ids, (_, pair) in zip(question_ids, texts, strict=True)]

    def inputs(self, texts: Sequence[TextAndPair]) -> list[EncodedInput]:
        """Return each question with all its windows."""
        inputs = []
        for (text, pair), question in zip(texts, self(texts), strict=True):
            stretches = [question.passage.stretch(start, question.width) for start in question.starts]
            windows = [window_of(self.frame, question.ids, stretch) for stretch in stretches]
            is_long = len(windows) > 1
            inputs.append(
                EncodedInput(text, pair, windows, question.truncated, length=question.length, is_long=is_long)
            )
        return inputs

    def _passage(self, text: str) -> Passage:
        ids = []
        spans = []
        characters_before = 0
        for piece in in_pieces(text):
            piece_ids, piece_spans = self._encoder.pieces_with_spans(piece)
            ids.append(np.array(piece_ids, dtype=np.int32))
            spans.append(np.array(piece_spans, dtype=np.int32).reshape(-1, 2) + characters_before)
            characters_before += len(piece)
        return Passage(np.concatenate(ids), np.concatenate(spans))

    def _question(self, ids: list[int], passage: Passage) -> Question:
        """Cut a passage into windows. A question is cut only where it would take over half of each."""
        passage_length = len(passage.ids)
        kept_ids = ids[: max(self._room - passage_length, self._room // 2)]
        width = self._room - len(kept_ids)
        starts = [0]
        if self._slides:
            starts = [cut.read.start for cut in overlapping_cuts(range(passage_length + 1), width)]
        return Question(
            ids=kept_ids,
            passage=passage,
            starts=starts,
            width=width,
            length=self.frame.length + len(ids) + passage_length,
            truncated=len(kept_ids) < len(ids) or starts[-1] + width < passage_length,
        )
