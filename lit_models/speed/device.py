"""How a module's model runs on its device: recomputation, kernels, compiling, and the seed of dropout."""

import logging
from typing import Any

import torch
from torch import Tensor

from datamodules.batch import Batch
from lit_models.architectures import Architecture
from lit_models.errors import ModelError
from lit_models.speed.compiling import compile_blocks, compiled_loss
from lit_models.speed.fused_layers import fuse_layers
from lit_models.speed.host_attention import use_host_dropout

log = logging.getLogger(__name__)


def warn_of_overflow(architecture: Architecture, precision: str) -> None:
    """Warn if the trainer's precision is fp16, and the model's family is known to overflow in it."""
    if architecture.overflows_in_fp16 and precision.startswith("16"):
        log.warning("T5 often overflows in fp16 and gives a NaN loss. Use --trainer.precision bf16-mixed, or 32-true.")


def recompute_activations(model: Any) -> None:
    """Turn gradient checkpointing on."""
    if not model.supports_gradient_checkpointing:
        raise ModelError(f"A {model.config.model_type} model does not support --model.gradient_checkpointing.")
    # The method was renamed within transformers 5, and its old name warns.
    enable = getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable
    enable({"use_reentrant": False})
    model.disable_input_require_grads()  # Only the reentrant kind needs that hook, and it breaks graphs.
    for layer in model.modules():
        # With this flag, T5's attention sets `requires_grad` on a bias of zeros. That too breaks graphs.
        if hasattr(layer, "has_relative_attention_bias"):
            layer.gradient_checkpointing = False


def seed_dropout(seed: int, device: torch.device) -> None:
    """Seed the generators that dropout uses on this device.

    `torch.manual_seed` also formats a stack trace for each backend that is not in use, which takes a millisecond.
    """
    if device.type not in ("cpu", "cuda"):
        torch.manual_seed(seed)
        return
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


class Execution:
    """The switches that change a module's speed and never its maths. `compiles` is the option `compile`."""

    def __init__(self, compiles: bool) -> None:
        self.compiles = compiles
        self._compiles_step = False
        self._had_cudnn: bool | None = None

    def configure(self, model: Any, device_type: str, packs: bool, is_sharded: bool) -> None:
        """Fit the model to its device. The parity tests cover the CPU's dropout for the families that pack."""
        use_host_dropout(model, on=device_type == "cpu" and packs)
        if not self.compiles:  # The compiler fuses them by itself.
            fuse_layers(model, device_type)
        self._compiles_step = self.compiles and not is_sharded and device_type != "neuron"
        if self.compiles and not self._compiles_step:
            compile_blocks(model)

    def training_loss(self, module: Any, batch: Batch, index_in_step: int) -> Tensor:
        """Call the module's `training_loss`, compiled if whole steps are."""
        if self._compiles_step:
            return compiled_loss(type(module).training_loss, module, batch, index_in_step)
        return module.training_loss(batch)

    def avoid_cudnn_attention(self) -> None:
        """Keep SDPA from cuDNN, which recent GPUs prefer.

        It plans each shape for about 0.4 s, can round dropout to sixteenths, and gives NaN gradients at some widths.
        The switch is global and not a context, so that recomputation in the backward pass finds it as it was.
        """
        if self._had_cudnn is None:
            self._had_cudnn = torch.backends.cuda.cudnn_sdp_enabled()
        torch.backends.cuda.enable_cudnn_sdp(False)

    def restore(self) -> None:
        """Put the switch of `avoid_cudnn_attention` back."""
        if self._had_cudnn is not None:
            torch.backends.cuda.enable_cudnn_sdp(self._had_cudnn)
            self._had_cudnn = None
