"""Lets ranks vote and broadcast between their hosts, without waiting for their devices.

Lightning votes and broadcasts through the devices, and reads the answer. The host then waits for all the
work that it has queued, and the device idles while the next step is launched.
"""

import logging
from datetime import timedelta
from functools import partial
from typing import Any

import torch
import torch.distributed
from lightning import Trainer
from lightning.pytorch.utilities.exceptions import SIGTERMException

from lit_models.training import lightning_internals

log = logging.getLogger(__name__)

_JOIN_TIMEOUT = timedelta(minutes=1)
_VOTE_TIMEOUT = timedelta(hours=4)  # A host waits for as long as another one compiles or saves.


def host_vote(decision: bool, all: bool = True, group: Any = None) -> bool:
    """Return whether all ranks, or any, decide so. `group` has to run on gloo."""
    votes = torch.tensor(int(decision))
    torch.distributed.all_reduce(votes, group=group)
    needed = torch.distributed.get_world_size() if all else 1
    return int(votes) >= needed


def _broadcast(obj: Any, src: int = 0, group: Any = None) -> Any:
    held = [obj]
    torch.distributed.broadcast_object_list(held, src, group=group)
    return held[0]


def _host_group(trainer: Trainer) -> Any:
    """Return a gloo group of all ranks, or None where some cannot join one."""
    try:
        group = torch.distributed.new_group(backend="gloo", timeout=_JOIN_TIMEOUT)
    except RuntimeError:
        group = None
    if trainer.strategy.reduce_boolean_decision(group is not None):
        # The short timeout would hold for every vote too.
        return torch.distributed.new_group(backend="gloo", timeout=_VOTE_TIMEOUT)
    log.warning("The hosts cannot reach each other, so each step waits for the device. Set GLOO_SOCKET_IFNAME.")
    return None


def vote_on_hosts(trainer: Trainer) -> None:
    """Reroute the strategy's votes and broadcasts, and the loop's check for SIGTERM. All ranks must call this."""
    strategy = trainer.strategy
    if trainer.world_size == 1 or strategy.root_device.type == "cpu" or not torch.distributed.is_initialized():
        return
    if "broadcast" in vars(strategy):  # An earlier fit with this trainer has done it.
        return
    group = _host_group(trainer)
    if group is None:
        return

    def stop_on_sigterm() -> None:
        if host_vote(trainer.received_sigterm, all=False, group=group):
            raise SIGTERMException

    vars(strategy).update(
        reduce_boolean_decision=partial(host_vote, group=group), broadcast=partial(_broadcast, group=group)
    )
    lightning_internals.replace_sigterm_check(trainer, stop_on_sigterm)
