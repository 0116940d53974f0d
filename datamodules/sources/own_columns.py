"""Knows the columns that lit-text adds to a workbook, so that none is taken for a text or a label unasked."""

import re
from collections.abc import Sequence

from datamodules.errors import DataError
from datamodules.sources.column import Column
from datamodules.sources.roles import Role, normal_name

# A column of an earlier workbook gets `kept_` before its name in the next.
_OWN_NAME = re.compile(
    r"(kept_)*(needs_review|label_check|suggested_label|label_probability|confidence|evidence|prediction_(start|end)"
    r"|(prediction|probability)(_\d+|:_.*)?)"
)


def _has_predictions(names: Sequence[str]) -> bool:
    return "needs_review" in names and any(name in names for name in ("prediction", "probability", "confidence"))


def _has_checked_labels(names: Sequence[str]) -> bool:
    return "label_check" in names and any(name in names for name in ("suggested_label", "label_probability"))


def own_names(header: Sequence[str]) -> tuple[str, ...]:
    """Return the normal names of the columns that lit-text has added, if the header is one that it wrote."""
    names = [normal_name(name) for name in header]
    if not _has_predictions(names) and not _has_checked_labels(names):
        return ()
    return tuple(name for name in names if _OWN_NAME.fullmatch(name))


def require_known_labels(file_name: str, columns: Sequence[Column], target: Role) -> None:
    """Raise if the labels are needed, and a person may have put the corrections into either of two columns."""
    if target.name != "target" or target.optional or target.given is not None or target.flags:
        return
    names = [normal_name(column.name) for column in columns]
    if "prediction" in names and _has_predictions(names):
        labelled = [column.label for column in columns if target.answers_to(column.name)]
        other = f"{target.option} {labelled[0]}" if labelled else "the name of the column that has them"
        raise DataError(
            f"{file_name} has a model's answers in 'prediction'. If your labels are there, give "
            f"{target.option} prediction. If not, give {other}."
        )
    if not _has_checked_labels(names):
        return
    last_own = max(position for position, name in enumerate(names) if _OWN_NAME.fullmatch(name))
    for column in columns[last_own + 1 :]:
        if not column.is_blank():
            raise DataError(
                f"{file_name}: {column.label} has been added, and may hold corrections. "
                f"Name the column of the labels with {target.option}."
            )


def unread_prediction_warnings(file_name: str, columns: Sequence[Column], target: Column | None) -> list[str]:
    """Return a warning if the labels are read from one column, while another has predictions."""
    for column in columns:
        if target is not None and column is not target and normal_name(column.name) == "prediction":
            return [f"{file_name}: the labels are those in {target.label}. No change to {column.label} is read."]
    return []
