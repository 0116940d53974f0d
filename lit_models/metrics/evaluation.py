"""One module's validations and tests: from batches to scores, and how far to believe them."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from torch import Tensor

from datamodules.batch import Batch
from lit_models.metrics.scored import Scored, Scorekeeper
from lit_models.metrics.scorer import Scorer
from lit_models.metrics.verdict import Verdict
from lit_models.task import Prediction, records

if TYPE_CHECKING:
    from lit_models.base import TextModule

Columns = Callable[[], Mapping[str, Any]]


class Evaluation:
    """Held by one module, which its methods are given.

    Attributes:
        scored: A few numbers for each example of the latest evaluation, where the task gives them.
        verdict: The intervals and the baseline of that evaluation's scores.
    """

    def __init__(self) -> None:
        self.scorekeeper = Scorekeeper()
        self.scored: Scored | None = None
        self.verdict: Verdict | None = None
        self._scorer: Scorer | None = None
        self._noted: tuple[Tensor | None, Columns] = None, dict
        self._step, self._of_step = -1, dict[str, Any]()

    def begin(self, module: "TextModule") -> None:
        """Start anew: the evaluation before this one may have been interrupted."""
        self.scored = self.verdict = self._scorer = None
        self.scorekeeper.reset()
        for metric in module.eval_metrics.values():
            metric.reset()

    def note(self, columns: Columns, only_with: Tensor | None = None) -> None:
        """For `assess`: what gives columns of `Scored`. They are dropped if a subclass changes `only_with`."""
        self._noted = only_with, columns

    def add(self, module: "TextModule", batch: Batch, stage: str, wants_predictions: bool) -> list[Prediction] | None:
        """Score a batch. Returns its records, if they are wanted or were made on the way."""
        loss_sum, outputs = module.assess(batch)
        (noted, make_columns), self._noted = self._noted, (None, dict)
        columns = make_columns() if noted is None or noted is outputs else {}
        parts = (each.labels.cpu() for each in (batch, *batch.overflow) if each.labels is not None)
        module.eval_metrics["loss"].update(loss_sum, sum(map(module.label_count, parts)))
        predictions = module.score(batch, outputs)
        self._scorer = self._scorer or module.example_scorer()
        if predictions is None and (wants_predictions or self._scorer):
            predictions = module.predict(batch, outputs)
        found = None if predictions is None else records(batch, predictions, module.spec.blank)
        self.scorekeeper.add(stage, self._scorer, batch, found or [], columns)
        return found

    def end(self, module: "TextModule", stage: str) -> dict[str, float] | None:
        """The scores over all devices, by their logged names. None after a user's own step, which has its own."""
        if not any(metric.update_called for metric in module.eval_metrics.values()):
            return None
        scores = {f"{stage}_{name}": value for name, value in module.take_scores().items()}
        self._judge(module, stage, scores)
        if self.verdict is not None:
            scores = dict(self.verdict.scores)  # It has added the twins.
        if module.validation_chooses:
            self._step = module.global_step
            self._of_step = {"scores": scores, "verdict": self.verdict and asdict(self.verdict)}
        return scores

    def _judge(self, module: "TextModule", stage: str, scores: dict[str, float]) -> None:
        if (scored := self.scorekeeper.gather(module.example_scorer(), module.trainer)) is None:
            return
        if module.validation_chooses:
            module.fit_probabilities(scored)
        self.scored = scored
        self.verdict = self.scorekeeper.verdict(stage, scored, scores, module.steps_done, module.validation_counts)

    def state_dict(self, step: int) -> dict[str, Any]:
        """The "scores" and the "verdict" of a `fit`'s validation after `step`, if it has had one."""
        return {"scores": {}, "verdict": None} | (self._of_step if step == self._step else {})

    def load_state_dict(self, state: Mapping[str, Any], step: int) -> None:
        self._step, self._of_step = step, {name: state[name] for name in ("scores", "verdict") if name in state}
