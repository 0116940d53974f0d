"""What happens to the weights and to the trainer when a checkpoint is written or loaded."""

import os
from typing import Any

from lightning import Trainer
from torch import nn

from lit_models.errors import DivergedError, ModelError
from lit_models.loading import weights
from lit_models.loading.backbone import Backbone
from lit_models.loading.checkpoint_content import MODULE_KEY, Checkpoint, ModuleState
from lit_models.loading.checkpoints import verify_checkpoint
from lit_models.training import position
from lit_models.training.steps import Steps


def write_state(
    stored: dict[str, Any], state: ModuleState, network: nn.Module, lora_base: set[str], trainer: Trainer
) -> None:
    """Add a module's state to the dictionary that Lightning is about to write, unless the run has diverged.

    `lora_base` names the weights that a LoRA run froze when it built its model. The checkpoint leaves them out.
    """
    # A bad gradient spoils the weights one step before it shows in the loss.
    if not trainer.strategy.reduce_boolean_decision(weights.are_finite(network)):
        raise DivergedError(f"The weights are not finite (NaN or infinite) after step {trainer.global_step}.")
    stored[MODULE_KEY] = state.as_stored()
    if lora_base:
        weights.leave_out(stored, lora_base & weights.frozen_names(network))
    if trainer.is_global_zero:
        weights.bring_to_host(stored, network)


def verify_loaded_file(trainer: Trainer) -> None:
    """Check the file that a trainer is loading. Lightning has read it without its checksums."""
    if trainer.ckpt_path and os.path.isfile(trainer.ckpt_path):
        verify_checkpoint(trainer.ckpt_path)


def restore_lora_base(checkpoint: Checkpoint, backbone: Backbone, network: nn.Module, lora_base: set[str]) -> None:
    """Put a LoRA run's frozen weights back beside the trained ones, so that the checkpoint loads as any other."""
    saved = checkpoint.module.backbone
    if saved["lora_rank"] and "state_dict" in checkpoint.stored:
        backbone.lora_base.require_same(saved, backbone.pretrained)
        weights.put_back(checkpoint.stored, network, lora_base)


def keep_averaged_weights(checkpoint: Checkpoint) -> None:
    """Outside `fit`, keep `WeightAveraging` from putting the training weights in place of their validated average."""
    if "current_model_state" in checkpoint.stored:
        checkpoint.stored["current_model_state"] = checkpoint.stored["state_dict"]


def _tokens_seen(checkpoint: Checkpoint, trainer: Trainer) -> int | None:
    """Return the tokens of a checkpoint's steps. An older release did not store them, so the plan counts them."""
    if checkpoint.module.tokens_seen is not None:
        return checkpoint.module.tokens_seen
    return position.tokens_before(trainer, checkpoint.step)


def continue_from(checkpoint: Checkpoint, trainer: Trainer, steps: Steps, optimizer: str) -> None:
    """Put a trainer and a module's `steps` at the checkpoint's step. `optimizer` names the one that the run now has."""
    steps.losses.load_state_dict(checkpoint.module.losses, trainer.global_rank, trainer.world_size)
    saved_optimizer = checkpoint.options["optimizer"]
    if saved_optimizer != optimizer:
        raise ModelError(
            f"The checkpoint holds the state of --model.optimizer {saved_optimizer}, "
            "so it cannot continue with another."
        )
    position.restore_plan(trainer, checkpoint.stored)
    is_planned = position.seek(trainer, checkpoint.step)
    if is_planned:
        del checkpoint.stored["loops"]  # Lightning's own counters would undo the seek.
    steps.tokens.seen = _tokens_seen(checkpoint, trainer)
