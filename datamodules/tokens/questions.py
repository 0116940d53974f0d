"""Cached questions as examples. A window's `label` is the positions of its answer's first token and last."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from datamodules.batch import NO_ANSWER, Example
from datamodules.batching.examples import Examples, sizes_array
from datamodules.batching.plan import derive_seed, shuffled
from datamodules.encoding.questions import Passage, passage_position, window_of
from datamodules.encoding.text import Frame
from datamodules.tokens.cache import Stored
from datamodules.tokens.columns import BatchViews, ListColumn, list_lengths


class _QuestionBatch:
    """One record batch that `encode_questions` made. A window is given by its row, and the token at which it starts."""

    def __init__(self, batch: pa.RecordBatch, frame: Frame) -> None:
        self.answer_starts = ListColumn(batch["answer_starts"])
        self.other_starts = ListColumn(batch["other_starts"])
        self._batch = batch
        self._frame = frame
        self._question_ids = ListColumn(batch["question_ids"])
        self._passage_rows = batch["passage_row"].to_numpy()
        self._passage_ids = ListColumn(batch["passage_ids"])
        self._passage_spans = ListColumn(batch["passage_spans"])
        self._widths = batch["width"].to_numpy()
        self._starts = ListColumn(batch["starts"])
        self._answers = ListColumn(batch["answer"])

    def _stretch(self, row: int, start: int) -> Passage:
        passage_row = self._passage_rows[row]
        passage = Passage(self._passage_ids[passage_row], self._passage_spans[passage_row].reshape(-1, 2))
        return passage.stretch(start, self._widths[row])

    def sizes(self, row: int, start: int) -> tuple[int, int, int]:
        """Return a window's input tokens, target tokens and labels."""
        return self._frame.length + len(self._question_ids[row]) + len(self._stretch(row, start).ids), 0, 1

    def _label(self, row: int, start: int) -> tuple[int, int]:
        answer = self._answers[row] - start
        if len(answer) == 0 or answer[0] < 0 or answer[1] >= self._widths[row]:
            return NO_ANSWER
        first, last = (answer + passage_position(self._frame, len(self._question_ids[row]))).tolist()
        return first, last

    def window(self, row: int, start: int, is_labelled: bool) -> Example:
        window = window_of(self._frame, self._question_ids[row].tolist(), self._stretch(row, start))
        return Example(
            np.array(window.ids),
            token_types=None if window.types is None else np.array(window.types),
            token_spans=window.token_spans,
            label=self._label(row, start) if is_labelled else None,
            text=self._batch["input"][row].as_py(),
        )

    def question(self, row: int, is_labelled: bool) -> Example:
        """Return a row's first window, with its passage, its answers, and its other windows as the `overflow`."""
        example, *overflow = (self.window(row, start, is_labelled) for start in self._starts[row].tolist())
        example.overflow = overflow
        example.pair = self._batch["passage"][self._passage_rows[row]].as_py()
        example.references = self._batch["targets"][row].as_py()
        example.truncated = self._batch["truncated"][row].as_py()
        return example


def _longest_window(stored: Stored, limit: int) -> int:
    return min(limit, max(map(int, stored.summary.input_lengths)))


class QuestionExamples(Examples):
    """Serves each question with all its windows, to score or to predict for. Its `sizes` are those of the first.

    Args:
        stored: The cached questions.
        frame: The tokenizer's special tokens around a pair.
        limit: The most tokens of a window.
        is_labelled: Whether the places of the answers are known.
    """

    def __init__(self, stored: Stored, frame: Frame, limit: int, is_labelled: bool) -> None:
        self._stored = stored
        self._limit = limit
        self._is_labelled = is_labelled
        self._batches = BatchViews(stored, partial(_QuestionBatch, frame=frame))

    def __len__(self) -> int:
        return len(self._stored)

    def sizes(self, indices: np.ndarray, epoch: int) -> np.ndarray:
        return sizes_array([batch.sizes(row, start=0) for batch, row in self._batches.locate(indices)])

    def longest(self) -> tuple[int, int]:
        return _longest_window(self._stored, self._limit), 0

    def take(self, indices: np.ndarray, epoch: int) -> list[Example]:
        return [batch.question(row, self._is_labelled) for batch, row in self._batches.locate(indices)]


class TrainingWindows(Examples):
    """Serves each window that holds its question's answer as an example, and a few others that change with the epoch.

    So an epoch costs the same for long articles as for passages of a few windows.

    Args:
        stored: The cached questions.
        frame: The tokenizer's special tokens around a pair.
        limit: The most tokens of a window.
        other_windows: How many windows without the answer a question brings. One that has no answer brings one more.
        seed: Decides which those are.
    """

    def __init__(self, stored: Stored, frame: Frame, limit: int, other_windows: int, seed: int) -> None:
        self._stored = stored
        self._limit = limit
        self._seed = seed
        self._batches = BatchViews(stored, partial(_QuestionBatch, frame=frame))
        answer_counts = list_lengths(stored, "answer_starts")
        other_counts = np.minimum(list_lengths(stored, "other_starts"), other_windows + (answer_counts == 0))
        self._first_examples = np.concatenate([[0], np.cumsum(answer_counts + other_counts)])

    def __len__(self) -> int:
        return int(self._first_examples[-1])

    def _locate(self, indices: np.ndarray, epoch: int) -> Iterator[tuple[_QuestionBatch, int, int]]:
        """Yield for each example its record batch, its row there, and the token at which its window starts."""
        questions = self._first_examples.searchsorted(indices, side="right") - 1
        numbers = (indices - self._first_examples[questions]).tolist()
        located = self._batches.locate(questions)
        for question, number, (batch, row) in zip(questions.tolist(), numbers, located, strict=True):
            answer_starts = batch.answer_starts[row]
            if number < len(answer_starts):
                yield batch, row, int(answer_starts[number])
                continue
            other_starts = batch.other_starts[row]
            key = derive_seed(self._seed, "windows", epoch, question)
            (drawn,) = shuffled(np.array([number - len(answer_starts)]), len(other_starts), key)
            yield batch, row, int(other_starts[drawn])

    def sizes(self, indices: np.ndarray, epoch: int) -> np.ndarray:
        return sizes_array([batch.sizes(row, start) for batch, row, start in self._locate(indices, epoch)])

    def longest(self) -> tuple[int, int]:
        return _longest_window(self._stored, self._limit), 0

    def take(self, indices: np.ndarray, epoch: int) -> list[Example]:
        return [batch.window(row, start, is_labelled=True) for batch, row, start in self._locate(indices, epoch)]
