"""Prints the scores of a run that has finished."""

from callbacks.best_score import Score
from lit_models.score_text import score_text
from lit_runner import console
from lit_runner.runs.evaluations import Evaluations
from lit_runner.runs.folder import MODEL, RunFolder
from lit_runner.runs.record import RunRecord, describe_seeds


def _print_baseline(record: RunRecord, split: str) -> None:
    baseline = record.baseline(split)
    if baseline is not None:
        console.say(f"  {baseline}")


def _print_test(record: RunRecord, folder: RunFolder, metric: str) -> None:
    file_name = Evaluations(folder).find_test_predictions(record.test_evaluation)
    predictions = f" Predictions: {folder.shown(file_name)}" if file_name else ""
    console.say(f"Test: {console.scores(record.test_scores)}.{predictions}")
    console.support(record.verdict("test"), metric.replace("eval_", "test_", 1))
    _print_baseline(record, "test")


def _print_validation(record: RunRecord, best: Score) -> None:
    if record.cross_validation:
        console.say(f"Cross-validated {best.metric}: {score_text(best.metric, best.value)}.")
    else:
        console.say(f"Best {best.metric}: {score_text(best.metric, best.value)}, at step {best.step:,}.")
    verdict = record.verdict("val")
    if verdict is not None:
        console.support(verdict, best.metric)
        is_fair = bool(record.cross_validation) and not verdict.is_of_training_set and not record.is_tuned
        advice = "" if record.test_scores or is_fair else " For a fair score, give --data.test."
        console.say(f"  {verdict.caveat(record.is_tuned)}{advice}")
    _print_baseline(record, "val")


def print_scores(record: RunRecord, folder: RunFolder, best: Score | None, task_monitor: str) -> None:
    """Print any diagnosis, the scores, and where the model is. The test leads, since its score is the fair one."""
    for sentence in record.diagnosis:
        console.say(sentence)
    if record.test_scores:
        metric = best.metric if best is not None and best.metric.startswith("eval_") else task_monitor
        _print_test(record, folder, metric)
    if best is not None:
        _print_validation(record, best)
    if record.seeds:
        console.say(describe_seeds(record.seeds))
    if record.tuning and record.tuning["finding"]:
        console.say(record.tuning["finding"])
    console.say(f"Model: {folder.shown(MODEL)}")
