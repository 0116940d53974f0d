"""Begins a search in a folder, or finds the one that is there. Every check comes before the first change."""

import hashlib
import json
import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from callbacks.monitor_mode import mode_from_name, unknown_mode_error
from datamodules.tokens.overlap import TrainingInputs
from lit_models.defaults.space import Range, Space
from lit_runner import session
from lit_runner.choosing import settle
from lit_runner.choosing.default_folder import training_file_digests
from lit_runner.errors import UsageError
from lit_runner.fitting import announcing
from lit_runner.fitting.run import Fit
from lit_runner.run_config import RunConfig, RunParts
from lit_runner.runs import trained_inputs
from lit_runner.runs.record import SearchStart, Trial, Tuning, new_run_id
from lit_runner.runs.settings import CHOSEN
from lit_runner.runs.start_checks import OR_START_ANEW
from lit_runner.studies import folds, space
from lit_runner.studies.trials import config_of_trials, settled

log = logging.getLogger(__name__)


def folder_name(config: RunConfig, written_space: Mapping[str, Any] | None) -> str:
    """Return the start of a search's default folder. It is not that of a `fit`, or of a search in another space."""
    if written_space is None:
        return f"{config.name}-tune"
    space_hash = hashlib.sha256(json.dumps(written_space, default=str).encode()).hexdigest()
    return f"{config.name}-tune-{space_hash[:4]}"


def new_trial(values: dict[str, Any]) -> Trial:
    """Return the record of a trial that is yet to be trained."""
    return Trial(values=values, state="running", metric=None, score=None, loss=None, curve=[], seconds=0.0)


def _digest(parts: RunParts) -> str:
    """Hash the data and the settings that the user has given. Call it before the open options are settled."""
    settings = parts.settings.flat
    columns = [value for name, value in sorted(settings.items()) if name.endswith("_column") and value is not None]
    content = [training_file_digests(parts.datamodule), parts.settings.lengths, columns]
    return parts.settings.digest(type(parts.model), type(parts.datamodule), content)


def _require_same_search(fit: Fit, digest: str) -> None:
    tuning = fit.record.tuning
    if tuning is None and (fit.start.checkpoint or fit.record.study_data):
        raise UsageError(f"{fit.folder.name} holds a run of fit, and no search. Keep it, {OR_START_ANEW}")
    if tuning is not None and tuning["digest"] != digest:
        raise UsageError(
            f"{fit.folder.name} holds a search with other settings or data. Put them back, {OR_START_ANEW}"
        )


def _load_default_run(fit: Fit) -> list[str]:
    """Load the data of the run that the defaults would give, so that a mistake shows now. Return its reasons."""
    parts = fit.parts
    chosen = settle.choose_anew(parts)
    settle.settle_new_run(parts, chosen)
    session.update_trainer(parts, fit.trainer)
    parts.datamodule.prepare(parts.model, "fit")
    return chosen.reasons


def _first_trial_parts(fit: Fit) -> RunParts:
    parts = settled(config_of_trials(fit.parts.run_config), searched={}).parts
    data = parts.datamodule
    data.connect(parts.model, "fit")
    data.splits.load_only(("train", "val"))
    if "val" not in data.splits or parts.trainer_options.limit_val_batches == 0:
        raise UsageError("tune needs rows to score its trials on. Give --data.val, or a --data.val_fraction above 0.")
    return parts


def _describe_space(searched: Space) -> str:
    lines = ["Searching these options. To search others, give --space:"]
    for name, values in searched.items():
        if isinstance(values, Range):
            lines.append(f"  --{name} from {values.min} to {values.max}")
        else:
            lines.append(f"  --{name} {', '.join(str(value) for value in values)}")
    return "\n".join(lines)


def _known_validation_rows(parts: RunParts, base: str) -> np.ndarray:
    module, _ = parts.build_modules({"model.pretrained": base})
    inputs = TrainingInputs().with_base(trained_inputs.of_pretrained(module))
    return inputs.known_to_base(parts.datamodule.splits["val"]).nonzero()[0]


def _require_bases_alike(parts: RunParts, searched: Space) -> None:
    """Refuse base models of which one was trained on validation rows that are new to another. It would win by that."""
    bases = searched.get("model.pretrained")
    if not isinstance(bases, list):
        return
    default_base = parts.model.backbone.pretrained
    known_to_default = _known_validation_rows(parts, default_base)
    for base in bases:
        known = _known_validation_rows(parts, base)
        if not np.array_equal(known, known_to_default):
            raise UsageError(
                f"--space: {base} was trained on {len(known):,} of the validation rows and {default_base} on "
                f"{len(known_to_default):,}, so their trials could not be compared. Give --data.val with new rows."
            )


def _new_search(fit: Fit, digest: str, written_space: Mapping[str, Any] | None) -> Tuning:
    parts = _first_trial_parts(fit)
    searched = space.default_space(parts) if written_space is None else space.checked_space(written_space, parts)
    _require_bases_alike(parts, searched)
    metric = parts.checkpoint.monitor or parts.model.monitor
    return Tuning(
        id=new_run_id(),
        digest=digest,
        space=space.as_stored(searched),
        metric=metric,
        mode=_mode_of(metric, parts),
        trials=[new_trial({name: parts.settings.flat[name] for name in searched})],
        winner=None,
        settled={},
        finding=None,
        is_checked=False,
        start=_search_start(fit.parts, searched),
    )


def _mode_of(metric: str, parts: RunParts) -> str:
    mode = parts.checkpoint.mode or parts.model.evaluation.mode_of(metric) or mode_from_name(metric)
    if mode is None:
        raise unknown_mode_error(metric)
    return mode


def _require_same_space(fit: Fit, tuning: Tuning, written_space: Mapping[str, Any]) -> None:
    if space.as_stored(space.checked_space(written_space, fit.parts)) != tuning["space"]:
        raise UsageError(f"{fit.folder.name} holds a search in another --space. Put it back, {OR_START_ANEW}")


def _write_start(fit: Fit) -> None:
    if fit.start.clears:
        fit.folder.clear()
    fit.folder.write_record(fit.record)
    fit.folder.write_config(fit.parts.settings.nested)
    fit.folder.publish(fit.record.step)


def _search_start(parts: RunParts, searched: Iterable[str]) -> SearchStart:
    """Describe the start of a search, given the settled parts of the run that the defaults would give."""
    config = parts.run_config
    names = sorted({*settle.not_given(parts), *searched, "folds"})
    unsettled = config.settings().flat
    return SearchStart(
        values={name: unsettled[name] for name in names},
        given=[name for name in names if name in config.given],
        plain=settle.plain_values(parts),
        written=[{name: parts.settings.flat[name] for name in names}],
    )


def config_at_start(config: RunConfig, tuning: Tuning | None) -> RunConfig | None:
    """Return the config that a search began with, if `config` is one that it has written. Otherwise return None.

    A search's `config.yaml` gives options that the user left open, and the winner's values for the searched ones.
    """
    if tuning is None or "start" not in tuning:
        return None
    start = tuning["start"]
    names = set(start["values"])
    settings = config.settings().flat
    if not names <= set(settings):  # It is the config of another task.
        return None
    is_as_at_start = all(settings[name] == start["values"][name] for name in names)
    if is_as_at_start and names & config.given == set(start["given"]):
        return None
    chosen = config.values.get(CHOSEN) or {}
    settings = settings | {name: value for name, value in chosen.items() if name not in config.given}
    if not any(written.items() <= settings.items() for written in start["written"]):
        return None
    restored = config.with_changes(start["values"] | {CHOSEN: None})
    return replace(restored, given=(config.given - names).union(start["given"]), plain=start["plain"])


def begin(fit: Fit, written_space: Mapping[str, Any] | None) -> Tuning:
    """Return the search in a claimed folder, which is part of its record. Begin one if there is none."""
    ranks = fit.ranks
    digest = ranks.each(lambda: _digest(fit.parts))
    _require_same_search(fit, digest)
    folds.require_possible(fit)
    reasons = ranks.each(lambda: _load_default_run(fit))
    stored = fit.record.tuning
    if stored is not None:
        if written_space is not None:
            ranks.each(lambda: _require_same_space(fit, stored, written_space))
        return stored

    own_search = ranks.each(lambda: _new_search(fit, digest, written_space))
    tuning = ranks.first(lambda: own_search)
    announcing.announce_data(fit.parts.datamodule)
    if reasons:
        log.info("%s", settle.describe(reasons))
    log.info("%s", _describe_space(space.from_stored(tuning["space"])))
    fit.record.tuning = tuning
    fit.record.reasons = reasons
    ranks.first(lambda: _write_start(fit))
    return tuning
