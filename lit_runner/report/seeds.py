"""Groups the runs that differ only by their seed, and shows each group's mean and spread."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lit_models.metrics.verdict import UNSEEN
from lit_models.panels import Table
from lit_runner.report.analysis import Figures, short_score
from lit_runner.report.reported_run import Run
from lit_runner.runs.settings import LENGTH_SETTINGS, defines_the_run, is_source

_SEED = "seed_everything"
_ALSO_SHAPE_A_SCORE = (*LENGTH_SETTINGS, "trainer.max_time", "trainer.precision", "checkpoint.patience")


def _setting(run: Run) -> list[Any]:
    """Return all that decides a run's scores, apart from its seed."""
    options = {}
    for name, value in run.settings.items():
        shapes_a_score = defines_the_run(name) or is_source(name) or name in _ALSO_SHAPE_A_SCORE
        if shapes_a_score and name != _SEED:
            options[name] = value
    return [options, run.record.answering_options, run.record.origin]


def _belongs_to(run: Run, group: list[Run]) -> bool:
    first = group[0]
    if run.repeats or first.repeats or not run.record.finished or not first.record.finished:
        return False
    has_new_seed = all(run.settings.get(_SEED) != member.settings.get(_SEED) for member in group)
    return has_new_seed and _setting(run) == _setting(first)


def seed_groups(runs: list[Run]) -> list[list[Run]]:
    """Group the runs. One with `--seeds` is a group by itself. Two runs stay apart, to have their models compared."""
    groups: list[list[Run]] = []
    for run in runs:
        group = next((group for group in groups if _belongs_to(run, group)), None)
        if group is None or len(runs) == 2:
            groups.append([run, *run.repeats])
        else:
            group.append(run)
    return groups


def group_name(group: list[Run]) -> str:
    """Name a group after its first run."""
    return group[0].name if len(group) == 1 else f"{group[0].name} ({len(group)} seeds)"


def mean_and_spread(values: Sequence[float] | np.ndarray, metric: str) -> str:
    """Return the mean of some scores, with their standard deviation."""
    return f"{short_score(float(np.mean(values)), metric)} ± {short_score(float(np.std(values, ddof=1)), metric)}"


def leading_scores(groups: list[list[Run]]) -> tuple[str, list[list[float]]] | None:
    """Return the fairest score that all the runs have, with its values in each group."""
    best_metric = groups[0][0].best_metric or ""
    test_metric = best_metric.removesuffix(UNSEEN).replace("eval_", "test_", 1)
    for metric in (test_metric + UNSEEN, test_metric, best_metric):
        if all(metric in run.best_scores for group in groups for run in group):
            return metric, [[run.best_scores[metric] for run in group] for group in groups]
    return None


def describe_group(group: list[Run]) -> str:
    """Return a sentence on the leading score of a group with several seeds."""
    leading = leading_scores([group])
    if leading is None:
        return f"{group_name(group)} has no score yet."
    metric, (values,) = leading
    return f"{group_name(group)}: mean {metric} {mean_and_spread(values, metric)}."


def seeds_table(groups: list[list[Run]]) -> Table:
    """List the mean and the standard deviation of each score, for the groups that have several seeds."""
    groups = [group for group in groups if len(group) > 1]
    rows = []
    for metric in dict.fromkeys(name for group in groups for name in group[0].best_scores):
        row: list[Any] = [metric]
        for group in groups:
            values = [run.best_scores[metric] for run in group if metric in run.best_scores]
            row.append(Figures(mean_and_spread(values, metric) if len(values) == len(group) else "–"))
        rows.append(row)
    return Table("Across seeds", ["score", *(group_name(group) for group in groups)], rows)
