"""TF-IDF with a linear model, on a run's own splits. A model that cannot beat it is not worth its cost.

The terms are the tokens and the pairs of tokens that the run has cached already, which suits any language. The rows
that it trains on are limited by counts, so that it takes a small part of the run's time.
"""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import LinearSVC

from datamodules import TextDataModule
from datamodules.batch import Example
from datamodules.batching.examples import Examples
from lit_models import EncoderModule, TextModule
from lit_models.handlers.records import Record
from lit_models.metrics.loss import LossScorer
from lit_models.metrics.scored import Scored
from lit_models.metrics.uncertainty import paired_p_value
from lit_runner.runs.record import Baseline

_MAX_OUTPUTS = 1000
_MAX_ROWS = 100_000
_MAX_TOKENS = 1_000_000
_MAX_TOKENS_TIMES_OUTPUTS = 3e7
_MAX_WEIGHTS = 2**25
_ROWS_AT_ONCE = 4096
_SURE_LOGIT = 20.0


def _terms(example: Example) -> list[int]:
    """Return a number for each token, and one for each pair of neighbours, in all windows."""
    ids = np.concatenate([window.input_ids for window in example.windows]).astype(np.int64) + 1
    pairs = (ids[:-1] << 32) + ids[1:]
    return [*ids.tolist(), *pairs.tolist()]


def _shared_tokens(example: Example, separator_id: int | None) -> float:
    """Return the share of its distinct tokens that both texts of a pair have. That says more than the words do."""
    if example.pair is None or separator_id not in example.input_ids.tolist():
        return 0.0
    first = set()
    second = set()
    for window in example.windows:
        ids = window.input_ids.tolist()
        end_of_first = ids.index(separator_id)
        first.update(ids[1:end_of_first])
        second.update(ids[end_of_first:])
    second.discard(separator_id)
    return len(first & second) / max(1, len(first | second))


def _training_rows(examples: Examples, output_count: int, max_rows: int) -> list[Example]:
    count = min(len(examples), max_rows, _MAX_ROWS)
    indices = np.random.default_rng(0).choice(len(examples), count, replace=False)
    tokens = examples.sizes(indices, epoch=0)[:, 0].cumsum()
    max_tokens = min(_MAX_TOKENS, _MAX_TOKENS_TIMES_OUTPUTS / output_count)
    return examples.take(indices[tokens <= max_tokens], epoch=0)


class WordBaseline:
    """Trains on a run's rows, and is then scored as its model is.

    Args:
        module: The run's module, whose head makes the records.
        train: The training examples.
        max_rows: How many examples the run has trained on. A short run on a large file has not seen them all.

    Attributes:
        rows: How many rows it has trained on.
    """

    def __init__(self, module: EncoderModule, train: Examples, max_rows: int) -> None:
        self._module = module
        self._output_count = len(module.head.known_labels())
        self._estimator: Any = None
        if self._output_count > _MAX_OUTPUTS:
            return
        rows = _training_rows(train, self._output_count, max_rows)
        labels = np.array([row.label for row in rows])
        self.rows = len(rows)
        self._vectorizer = TfidfVectorizer(
            analyzer=_terms, sublinear_tf=True, max_features=_MAX_WEIGHTS // self._output_count
        )
        features = self._with_shared_tokens(self._vectorizer.fit_transform(rows), rows)
        if labels.ndim == 2:
            self._estimator = OneVsRestClassifier(LinearSVC(class_weight="balanced", C=0.1, random_state=0))
        elif labels.dtype.kind == "f":
            self._estimator = Ridge()
        elif len(np.unique(labels)) > 1:
            self._estimator = LinearSVC(random_state=0)
        else:
            return
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.simplefilter("ignore", UserWarning)  # These are about rare labels.
            self._estimator.fit(features, labels)

    @property
    def is_trained(self) -> bool:
        """Whether it can be scored. It cannot with one class only, or with too many."""
        return self._estimator is not None

    def _with_shared_tokens(self, tfidf: Any, examples: list[Example]) -> Any:
        separator_id = self._module.tokenizer.sep_token_id
        shared = np.array([[_shared_tokens(example, separator_id)] for example in examples])
        return sparse.hstack([tfidf, sparse.csr_matrix(shared)], format="csr")

    def _logits(self, examples: list[Example]) -> torch.Tensor:
        """Return the predictions in the form of the head's outputs."""
        features = self._with_shared_tokens(self._vectorizer.transform(examples), examples)
        predictions = self._estimator.predict(features)
        if isinstance(self._estimator, Ridge):
            return torch.tensor(predictions[:, None])
        if predictions.ndim == 1:
            predictions = predictions[:, None] == np.arange(self._output_count)
        return torch.tensor(np.where(predictions, _SURE_LOGIT, -_SURE_LOGIT))

    def _records(self, examples: Examples, indices: np.ndarray) -> Iterator[list[Record]]:
        handler = self._module.handler
        for start in range(0, len(indices), _ROWS_AT_ONCE):
            part = examples.take(indices[start : start + _ROWS_AT_ONCE], epoch=0)
            records = self._module.head.records(part, self._logits(part), handler)
            yield [{**example.as_text(), **record} for example, record in zip(part, records, strict=True)]  # type: ignore[typeddict-item]

    def numbers(self, scored: Scored, examples: Examples) -> np.ndarray:
        """Return its own numbers for each example of an evaluation of the model."""
        records = self._records(examples, scored.columns["index"])
        return np.concatenate([scored.scorer.numbers_of(part) for part in records])


def trained(module: TextModule, data: TextDataModule, steps: int) -> WordBaseline | None:
    """Return the baseline for a model that has trained for some steps, or None if its task or its data has none."""
    if not isinstance(module, EncoderModule) or not module.spec.has_word_baseline:
        return None
    scorer = module.example_scorer()
    # A scorer of the user's own may need more than the baseline's records have.
    if not type(scorer).__module__.startswith("lit_models.") or isinstance(scorer, LossScorer):
        return None
    baseline = WordBaseline(module, data.splits["train"].examples, max_rows=steps * data.global_batch_size)
    return baseline if baseline.is_trained else None


def compare(scored: Scored, numbers: np.ndarray, rows: int) -> Baseline | None:
    """Test the gap between a model and a baseline from so many `rows`, on the examples that are not in training."""
    if scored.seen.all():  # A model that has only memorised its rows would win.
        return None
    scored = replace(scored, columns=scored.columns | {"words": numbers}).unseen()
    numbers = scored.columns["words"]
    scorer = scored.scorer
    if not np.isfinite(scored.numbers).all():
        return None
    name = scorer.names[0]
    value = scorer.totals(numbers)[name]
    model_value = scorer.totals(scored.numbers)[name]
    return Baseline(
        score=name,
        value=value,
        model_is_behind=model_value > value if name in scorer.errors else model_value < value,
        p_value=paired_p_value(scorer, scorer.sums(numbers), scorer.sums(scored.numbers), scored.groups),
        rows=rows,
    )
