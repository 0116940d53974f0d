"""Low-rank adapters, through peft. They sit inside the stock model, so packing needs no change."""

import hashlib
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import nn

from lit_models.errors import ModelError
from lit_models.loading import weights
from lit_models.loading.checkpoint_content import SavedBackbone


def _linear_layers_in_blocks(model: Any) -> list[str]:
    """Return the names of the linear layers inside the transformer blocks, which a model keeps in `ModuleList`s."""
    modules = dict(model.named_modules())
    block_prefixes = tuple(f"{name}." for name, module in modules.items() if isinstance(module, nn.ModuleList))
    linear_layers = [name for name, module in modules.items() if isinstance(module, nn.Linear)]
    return [name for name in linear_layers if name.startswith(block_prefixes)]


def add_adapters(model: Any, rank: int, alpha: float, also_train: Collection[str]) -> None:
    """Freeze the model but for the parameters in `also_train`, and adapt its blocks.

    Every linear layer inside a transformer block is adapted, attention and feed-forward alike.
    That needs no list of names for each family, and learns more at one rank than attention alone.
    """
    from peft import LoraConfig, inject_adapter_in_model

    targets = _linear_layers_in_blocks(model) or "all-linear"
    trained = [parameter for name, parameter in model.named_parameters(remove_duplicate=False) if name in also_train]
    inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=alpha, target_modules=targets), model)
    for parameter in trained:
        parameter.requires_grad_(True)


class FrozenBase:
    """Identifies the frozen weights under the adapters, which a LoRA checkpoint leaves out.

    Attributes:
        digest: A hash of those weights. It is None without LoRA, and until the model is built.
    """

    def __init__(self) -> None:
        self.digest: str | None = None
        self._names: set[str] = set()

    def record(self, model: nn.Module) -> None:
        """Take the weights that are frozen now for the base."""
        self._names = weights.frozen_names(model)
        self._hash(model)

    def unfreeze(self, model: nn.Module, parameters: Mapping[str, nn.Parameter]) -> None:
        """Have some weights train, and take them out of the base."""
        for name, parameter in parameters.items():
            parameter.requires_grad_(True)
            self._names.discard(name)
        self._hash(model)

    def _hash(self, model: nn.Module) -> None:
        digest = hashlib.sha256()
        for name, parameter in model.named_parameters():
            if name in self._names:
                values = parameter.detach().to("cpu", torch.float32).contiguous()
                digest.update(values.numpy().data)
        self.digest = digest.hexdigest()

    def require_same(self, saved: SavedBackbone, pretrained: str) -> None:
        """Refuse adapters that were trained on other frozen weights than those of `pretrained`."""
        digest = saved["base_digest"]
        if saved["lora_rank"] and digest and digest != self.digest:
            raise ModelError(
                f"This LoRA checkpoint was trained at rank {saved['lora_rank']} on {saved['pretrained']} (hash "
                f"{digest[:12]}), and {pretrained} has other weights. Give that base as --model.pretrained."
            )


def merge_adapters(model: Any) -> None:
    """Fold the adapters into their layers, and leave a model that needs no peft."""
    from peft.tuners.lora import LoraLayer

    for name, module in list(model.named_modules()):
        if isinstance(module, LoraLayer):
            module.merge()
            model.set_submodule(name, module.get_base_layer())
    vars(model).pop("peft_config", None)
