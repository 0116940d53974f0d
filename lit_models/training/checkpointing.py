"""A module's own part of a Lightning checkpoint: what goes in, and how a run goes on from it."""

import os
from typing import TYPE_CHECKING, Any

from lightning import Trainer

from lit_models.errors import DivergedError, ModelError
from lit_models.loading import weights
from lit_models.loading.checkpoint_content import FORMAT, MODULE_KEY
from lit_models.loading.checkpoints import verify_checkpoint
from lit_models.training import lightning_internals, position

if TYPE_CHECKING:
    from lit_models.base import TextModule


class Checkpointing:
    """Held by one module, which its methods are given.

    Attributes:
        class_name: The module's, from before sharding swaps the class for one of its own.
        lora_base: The names of a LoRA run's frozen weights, which a checkpoint leaves out.
    """

    def __init__(self, class_name: str) -> None:
        self.class_name = class_name
        self.lora_base: set[str] = set()

    def own_part(self, checkpoint: dict[str, Any]) -> dict[str, Any]:
        """What `save` added, if a module of this class wrote it."""
        saved = checkpoint[MODULE_KEY]
        if saved["class"] != self.class_name:
            raise ModelError(
                f"The checkpoint is of a {saved['class']}, not a {self.class_name}. "
                "Use the config of its run, or give its model folder as --model.pretrained."
            )
        return saved

    def save(self, module: "TextModule", checkpoint: dict[str, Any]) -> None:
        """Add all that builds the module again. Refuse a run that has diverged."""
        strategy, step = module.trainer.strategy, module.global_step
        module.losses.require_finite(strategy, step)
        # A bad gradient spoils the weights one step before it shows in the loss.
        if not strategy.reduce_boolean_decision(weights.are_finite(module)):
            raise DivergedError(f"The weights are not finite (NaN or infinite) after step {step}.")
        checkpoint[MODULE_KEY] = {
            "format": FORMAT,
            "class": self.class_name,
            "backbone": module.backbone.snapshot(module.model),
            "input_format": module.input_format,
            "task": module.task_state(),
            "losses": module.losses.state_dict(strategy),
            **module.evaluation.state_dict(step),
        }
        if self.lora_base:
            weights.leave_out(checkpoint, self.lora_base & weights.frozen_names(module))
        if module.trainer.is_global_zero:
            weights.bring_to_host(checkpoint, module)

    def load(self, module: "TextModule", trainer: Trainer | None, checkpoint: dict[str, Any]) -> None:
        """Put a LoRA run's frozen base back beside what was trained, and in `fit` take up the checkpoint's step."""
        if trainer is not None and os.path.isfile(path := trainer.ckpt_path or ""):
            verify_checkpoint(path)  # Lightning has read it, without its checksums.
        module.checkpoint_step, saved = checkpoint["global_step"], checkpoint[MODULE_KEY]["backbone"]
        if saved["lora_rank"] and "state_dict" in checkpoint:
            module.backbone.require_base(saved)
            weights.put_back(checkpoint, module, self.lora_base)
        if trainer is not None and trainer.state.fn == "fit":
            _continue_from(checkpoint, module)
        elif "current_model_state" in checkpoint:  # WeightAveraging would put these in place of the validated average.
            checkpoint["current_model_state"] = checkpoint["state_dict"]


def _continue_from(checkpoint: dict[str, Any], module: "TextModule") -> None:
    trainer, step = module.trainer, checkpoint["global_step"]
    if module.validates_first and step:
        lightning_internals.validate_before_training(trainer, False)
    module.evaluation.load_state_dict(checkpoint[MODULE_KEY], step)
    module.losses.load_state_dict(checkpoint[MODULE_KEY]["losses"], trainer.global_rank, trainer.world_size)
    if (optimizer := checkpoint["hyper_parameters"]["optimizer"]) != module.optimization.optimizer:
        raise ModelError(
            f"The checkpoint holds the state of --model.optimizer {optimizer}, so it cannot continue with another."
        )
    if position.seek(trainer, step):
        del checkpoint["loops"]
