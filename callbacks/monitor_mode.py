"""Whether a higher or a lower value of the monitor is better, where nobody has declared that."""

import re

from callbacks.best_score import is_better_lower
from lit_models import ModelError

_SCORE_NAME = re.compile(
    r"(?i)(^|[_/])(acc(uracy)?|f\d|f_?beta|precision|recall|match|em|mcc|au(ro)?c|bleu|chrf|rouge\w*|meteor|pearson"
    r"|spearman|r2|mrr|ndcg)($|_)"
)
_ERROR_NAME = re.compile(
    r"(?i)(^|[_/])(r?ms?l?e|s?map?e|[wct]er|nll|ppl|ece|brier|err(ors?)?|perplexity|dist(ance)?|entropy|cost)($|_)"
)


def unknown_mode_error(monitor: str) -> ModelError:
    """Return the error that asks the user for the monitor's direction."""
    return ModelError(
        f"Nothing says whether a higher or a lower {monitor} is better. "
        "Give --checkpoint.mode min or max, or list it in the scores of the task's spec."
    )


def mode_from_name(monitor: str) -> str | None:
    """Return "min" for the name of a loss, "max" for that of a well-known score, and None for any other.

    Raise for the name of an error measure, such as `eval_rmse`. Older releases kept the highest value of those.
    """
    if is_better_lower(monitor):
        return "min"
    if _ERROR_NAME.search(monitor):
        raise unknown_mode_error(monitor)
    return "max" if _SCORE_NAME.search(monitor) else None
