"""The options for Weights & Biases, and starting a W&B run in a way that never prompts and never stops a `fit`."""

import logging
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

from lit_models.errors import first_line
from lit_runner.loggers.wandb_logger import SafeWandbLogger
from lit_runner.loggers.wandb_service import release_run_id

log = logging.getLogger(__name__)

_ONLINE_TIMEOUT_SECONDS = 30
_UPLOAD_SECONDS = 1800


@dataclass
class WandbOptions:
    """How `fit` logs to Weights & Biases (W&B).

    Args:
        mode: `online` sends the logs to W&B, `offline` keeps them in the run folder for `wandb sync`, and `disabled`
            turns W&B off. `auto` follows the variable `WANDB_MODE`. Without that, it is online if an API key is found,
            and offline if not.
        project: The W&B project to log to. By default it is the variable `WANDB_PROJECT`, or else `lit-text`.
        entity: The W&B user or team that owns the project. By default it is the default one of the API key.
        name: The name of the run in W&B. By default it is the variable `WANDB_NAME`, or else the run folder's name.
        tags: Tags for the run in W&B. By default it has none.
        log_model: Upload the model folder as a W&B artifact when the run ends.
        samples: Also send the texts of some validation examples, with their targets and predictions. Without it, no
            example's text is sent.
        group: The W&B group to put the run in. By default a run with folds, seeds or trials forms a group with those,
            and any other run has no group.
    """

    mode: Literal["auto", "online", "offline", "disabled"] = "auto"
    project: str | None = None
    entity: str | None = None
    name: str | None = None
    tags: list[str] | None = None
    log_model: bool = False
    samples: bool = False
    group: str | None = None


def has_key() -> bool:
    """Return whether an API key is found, without a prompt and without the network."""
    import wandb

    if wandb.run is not None:  # While the user has a run open, wandb.login looks for no key and returns False.
        return not wandb.run.offline and not wandb.run.disabled
    return bool(wandb.login(prompt=False, verify=False))


def sweep_trial() -> tuple[str, str] | None:
    """Return the ids of the sweep and of this run, if `wandb agent` has started the program."""
    sweep_id = os.environ.get("WANDB_SWEEP_ID")
    run_id = os.environ.get("WANDB_RUN_ID")
    if not sweep_id or not run_id:
        return None
    return Path(sweep_id).name, Path(run_id).name


def _choose_mode(requested: str) -> str:
    """Return "online", "offline" or "disabled"."""
    if requested == "auto":
        requested = os.environ.get("WANDB_MODE", "auto").lower().replace("dryrun", "offline")
    if requested in ("offline", "disabled"):
        return requested
    if has_key():
        return "online"
    if requested != "auto":
        log.warning("W&B has no API key (see wandb login), so it logs offline.")
    return "offline"


@contextmanager
def _command_line_hidden() -> Iterator[None]:
    """Hide the arguments in `sys.argv`, which wandb would upload with any password or signature in them.

    The config has the same settings without those secrets.
    """
    command_line = sys.argv
    sys.argv = command_line[:1]
    try:
        yield
    finally:
        sys.argv = command_line


def _run_name(options: WandbOptions, default: str) -> str | None:
    """Return the name of the W&B run. Without a name from the user, W&B names a sweep's trials itself."""
    if options.name:
        return options.name
    if "WANDB_NAME" in os.environ:
        return os.environ["WANDB_NAME"]
    return None if sweep_trial() else default


@_command_line_hidden()
def _start_run(mode: str, options: WandbOptions, folder: Path, name: str, run_id: str, config: dict[str, Any]) -> Any:
    import wandb

    settings: dict[str, Any] = {
        # On SageMaker wandb would replace the run's id with a random one, and so split the run at a restart.
        "sagemaker_disable": True,
        "silent": True,
        "console": "off",
        "init_timeout": _ONLINE_TIMEOUT_SECONDS,
        # By default wandb waits for ever for a server that has gone. `wandb sync` sends what is left.
        "finish_timeout": _UPLOAD_SECONDS if options.log_model else 2 * _ONLINE_TIMEOUT_SECONDS,
    }
    if mode == "offline":
        # wandb's probes of the machine can ask a cloud's metadata service, and offline means no network.
        settings |= {"x_disable_stats": True, "x_disable_meta": True, "x_disable_machine_info": True}
    run = wandb.init(
        mode=mode,  # type: ignore[arg-type]
        dir=folder,
        id=run_id,
        resume="allow",
        reinit="create_new",
        project=options.project or os.environ.get("WANDB_PROJECT", "lit-text"),
        entity=options.entity,
        name=_run_name(options, default=name),
        group=options.group,
        tags=options.tags,
        config=config,
        allow_val_change=True,
        settings=wandb.Settings(**settings),
    )
    run.define_metric("trainer/global_step")
    run.define_metric("*", step_metric="trainer/global_step", step_sync=True)
    return run


def start_wandb(
    options: WandbOptions, folder: Path, name: str, run_id: str, config: dict[str, Any]
) -> SafeWandbLogger | None:
    """Start a W&B run, online if possible and else offline, and return its logger. Return None if there is no run."""
    os.environ.setdefault("WANDB_SILENT", "true")
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    start_run = partial(_start_run, options=options, folder=folder, name=name, run_id=run_id, config=config)
    try:
        mode = _choose_mode(options.mode)
        if mode == "disabled":
            return None
        try:
            run = start_run(mode)
        except Exception as error:
            if mode == "offline":
                raise
            log.warning("W&B cannot be reached (%s), so it logs offline.", first_line(error))
            release_run_id(run_id, init_error=error)
            mode = "offline"
            run = start_run(mode)
    except Exception as error:  # The client, its service process and the network each raise their own.
        log.warning("W&B did not start (%s). The run goes on without it; metrics.jsonl has the metrics.", error)
        return None
    texts = "" if options.samples else ", without your texts (--wandb.samples true adds some)"
    if mode == "offline":
        wandb_folder = shlex.quote(str(folder / "wandb"))
        log.info("W&B logs offline%s. To upload: wandb sync %s/offline-run-*", texts, wandb_folder)
    else:
        log.info("W&B logs online%s: %s", texts, run.url)
    return SafeWandbLogger(experiment=run, save_dir=folder)
