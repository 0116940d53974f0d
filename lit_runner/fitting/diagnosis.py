"""Says what has gone wrong with a finished run, if anything has, and which command to try next."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lit_models.metrics.verdict import UNSEEN, Verdict
from lit_models.score_text import score_text
from lit_runner import next_command
from lit_runner.report.curves import Curve
from lit_runner.runs.record import RunRecord
from lit_runner.runs.settings import Settings

_NOTABLE_CHANGE = 0.02
_LOWEST_USEFUL_RATE = 5e-5
_HIGHEST_USEFUL_RATE = 3e-3
_AMPLE_RATE = 1e-4
_AMPLE_STEPS = 100


@dataclass(frozen=True)
class FinishedRun:
    """All that a diagnosis goes by.

    Attributes:
        folder: The run folder's name.
        metric: The validation score that the task is judged by, such as "eval_acc".
        is_lower_better: Whether that score is an error.
        rate: The peak learning rate.
        larger_model: A base model to suggest, if the task knows one.
    """

    folder: str
    record: RunRecord
    settings: Settings
    curves: Mapping[str, Curve]
    metric: str
    is_lower_better: bool
    rate: float
    larger_model: str | None

    def gain(self, value: float, over: float) -> float:
        """Return by how much one score is better than another."""
        return over - value if self.is_lower_better else value - over


def _command(run: FinishedRun, name: str, options: Mapping[str, Any]) -> str:
    arguments = [name, "--config", f"{run.folder.rstrip('/')}/config.yaml"]
    for option, value in options.items():
        arguments += [f"--{option}", str(value)]
    return next_command.command(arguments)


def _another_run(run: FinishedRun, options: Mapping[str, Any]) -> str:
    unused_folder = next_command.numbered_name(run.folder.rstrip("/"))
    return _command(run, "fit", {"run_dir": unused_folder, **options})


def _longer(run: FinishedRun, factor: int) -> dict[str, Any]:
    """Return the options that make the run so many times as long. A run that its time has ended loses that limit."""
    has_run_out_of_time = run.settings.flat.get("trainer.max_time") and run.record.step != run.record.total_steps
    if has_run_out_of_time:
        return {"trainer.max_time": "null"} if run.record.total_steps else {}
    limits = {name: run.settings.flat.get(name) for name in ("trainer.max_epochs", "trainer.max_steps", "max_tokens")}
    return {name: factor * limit for name, limit in limits.items() if limit is not None and limit > 0}


def _leading_score(run: FinishedRun) -> tuple[str, Verdict, str] | None:
    """Return the split that tells most, its verdict, and the name of its leading score."""
    for split, stage in (("test", "test"), ("val", "eval")):
        verdict = run.record.verdict(split)
        if verdict is not None:
            metric = verdict.headline(run.metric.replace("eval", stage, 1))
            if metric in verdict.scores:
                return split, verdict, metric
    return None


def _has_not_learned(run: FinishedRun) -> str | None:
    best = run.record.best
    if best and best["step"] == 0:
        return "Training did not improve on the model that it began with, so that model is the one that is saved."
    leading = _leading_score(run)
    if leading is not None:
        _, verdict, metric = leading
        value = verdict.scores[metric]
        baseline = verdict.baseline_scores.get(metric)
        if baseline is not None and not run.gain(value, over=baseline) > 0:
            return (
                f"The model has not learned: its {metric} is {score_text(metric, value)}, "
                f"and {verdict.baseline} gives {score_text(metric, baseline)}."
            )
    curve = run.curves.get(run.metric)
    if best and curve is not None and curve.steps[0] == 0 and best["metric"] == run.metric:
        first = curve.value_at(0)
        if not run.gain(best["value"], over=first) > 0:
            start = score_text(run.metric, first)
            return f"The model has not learned: its {run.metric} was {start} before training, and never got better."
    return None


def _loses_to_words(run: FinishedRun) -> str | None:
    leading = _leading_score(run)
    if leading is None:
        return None
    split, _, _ = leading
    baseline = run.record.baseline(split)
    if baseline is None or not baseline.model_is_behind:
        return None
    value = score_text(baseline.score, baseline.value)
    finding = f"The model does worse than TF-IDF with a linear model, whose {baseline.score} is {value}."
    return finding if baseline.is_clear else f"{finding} On so few rows, that may be chance."


def _was_still_improving(run: FinishedRun) -> str | None:
    """Look at the last two validations. The loss must be at a new low too, since a score can move by chance."""
    best = run.record.best
    if not best or best["step"] != run.record.step or "val" not in run.record.verdicts:
        return None
    metric = best["metric"]
    scores = run.curves.get(metric)
    losses = run.curves.get(f"eval_loss{UNSEEN}" if metric.endswith(UNSEEN) else "eval_loss")
    if scores is None or losses is None or len(scores.steps) < 2:
        return None
    step_before = int(scores.steps[-2])
    if step_before == 0 or step_before not in losses.steps or best["step"] not in losses.steps:
        return None
    before = scores.value_at(step_before)
    gain = run.gain(best["value"], over=before)
    lowest_earlier_loss = min(losses.value_at(int(step)) for step in losses.steps if step < best["step"])
    loss_fell = losses.value_at(best["step"]) < (1 - _NOTABLE_CHANGE) * lowest_earlier_loss
    if not loss_fell or not gain > _NOTABLE_CHANGE * abs(before):
        return None
    return (
        f"The model was still improving at the end: {metric} went from {score_text(metric, before)} "
        f"at step {step_before:,} to {score_text(metric, best['value'])}."
    )


def _next_try(run: FinishedRun) -> list[str]:
    """Return what to try after a poor result. Only what the user has set changes, so the rest is chosen as before."""
    chosen = run.settings.chosen
    longer = {} if "trainer.max_epochs" in chosen else _longer(run, 3)
    has_own_rate = (
        "model.lr" in run.settings.flat and "model.lr" not in chosen and not run.settings.flat.get("optimizer")
    )
    if has_own_rate and _is_rate_too_high(run):
        return [f"The rate may be too high. Try: {_another_run(run, {'model.lr': f'{run.rate / 10:.2g}'})}"]
    if has_own_rate:
        higher_rate = f"{max(3 * run.rate, _LOWEST_USEFUL_RATE):.2g}"
        return [f"The rate may be too low. Try: {_another_run(run, {'model.lr': higher_rate, **longer})}"]
    if longer:
        return [f"The run may be too short. Try: {_another_run(run, longer)}"]
    advice = [f"Check the columns and the labels with: {_command(run, 'inspect', {})}"]
    if run.larger_model:
        larger = _another_run(run, {"model.pretrained": run.larger_model})
        advice.append(f"If they are right, try a larger model: {larger}")
    return advice


def _has_collapsed(run: FinishedRun) -> bool:
    """Return whether the training loss has not fallen, although the rate and the steps were enough for that.

    A rate that is too high can make an encoder give every text the same vector. Its loss then stays flat.
    """
    losses = run.curves.get("train_loss")
    if losses is None or run.rate < _AMPLE_RATE:
        return False
    if losses.steps[-1] - losses.steps[0] < _AMPLE_STEPS:
        return False
    return bool(losses.values[-1] > (1 - _NOTABLE_CHANGE) * losses.values[0])


def _is_rate_too_high(run: FinishedRun) -> bool:
    """Return whether the rate is beyond any in use, the model has collapsed, or the validation loss has risen."""
    if run.rate > _HIGHEST_USEFUL_RATE or _has_collapsed(run):
        return True
    losses = run.curves.get("eval_loss")
    if losses is None:
        return False
    return losses.value_at(int(losses.steps[-1])) > 1.05 * losses.value_at(int(losses.steps[0]))


def diagnose(run: FinishedRun) -> list[str]:
    """Return a sentence for each finding, and then what to try. For a good run it returns nothing."""
    poor_result = _has_not_learned(run) or _loses_to_words(run)
    improving = _was_still_improving(run)
    findings = [finding for finding in (poor_result, improving) if finding]
    if improving and _longer(run, 2):
        return [*findings, f"To train on, run: {_command(run, 'fit', _longer(run, 2))}"]
    if poor_result:
        return [*findings, *_next_try(run)]
    return findings
