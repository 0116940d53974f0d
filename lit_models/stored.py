"""The part of a module that owns the model: building it, saving it and getting it back."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from lightning import LightningModule
from lightning.fabric.utilities.apply_func import move_data_to_device
from lightning.fabric.utilities.seed import reset_seed

from datamodules.batch import Batch, Example
from lit_models.architectures import Architecture
from lit_models.errors import ModelError
from lit_models.handlers import Handler
from lit_models.handlers.text import TextHandler
from lit_models.loading.backbone import Backbone
from lit_models.loading.checkpoints import FORMAT, KEY, read_checkpoint, verify_checkpoint
from lit_models.sharding import is_sharded, shard
from lit_models.speed.compiling import compile_blocks
from lit_models.speed.host_dropout import use_host_dropout
from lit_models.training.layerdrop import run_dropped_layers

FOLDER_FORMAT = 1
"""Of a model folder's lit_text.json."""


def _family(cls: Any) -> Iterator[Any]:
    yield cls
    for subclass in cls.__subclasses__():
        yield from _family(subclass)


class _PackedTypes:
    """Looked up when it is read, so that a family of a user's own counts."""

    def __get__(self, instance: Any, owner: Any) -> tuple[str, ...]:
        return owner.architecture_class.packed_types()


class StoredModule(LightningModule):
    """A module whose checkpoints hold all that is needed to build it again.

    Attributes:
        input_format: The prefix and the length limits that the data module applies.
        checkpoint_step: The step of the checkpoint that the weights came from, or 0.
    """

    task: ClassVar[str] = "text-to-text"
    """Its name in a model folder."""
    handler: ClassVar[type[Handler]] = TextHandler
    """Serves its model folder."""
    label_kinds: ClassVar[tuple[str, ...]] = ("class", "text", "spans")
    """The `label_kind`s of the data modules that it goes with."""
    architecture_class: ClassVar[type[Architecture]] = Architecture
    packed_types: ClassVar[Any] = _PackedTypes()
    """The `model_type`s whose packed results are tested against plain transformers."""
    entry_points: ClassVar[tuple[str, ...]] = ()
    """The methods beside `forward` that use the weights."""

    def __init__(self, backbone: Backbone, gradient_checkpointing: bool, compiles_blocks: bool) -> None:
        super().__init__()
        self.backbone = backbone
        self.gradient_checkpointing = gradient_checkpointing
        self.compiles_blocks = compiles_blocks
        self.input_format: dict[str, Any] = {}
        self.checkpoint_step = 0
        self._architecture: Architecture | None = None
        self._compiles_step = self._packs = False
        self._class_name = type(self).__qualname__  # Sharding swaps the class for one of its own.

    @property
    def config(self) -> Any:
        """The `transformers` config. It needs no weights."""
        return self.backbone.config

    @property
    def architecture(self) -> Any:
        """The model's family."""
        if self._architecture is None:
            self._architecture = self.architecture_class.of(self.config)
        return self._architecture

    @property
    def tokenizer(self) -> Any:
        """The tokenizer to hand to a data module. It needs no weights."""
        return self.backbone.tokenizer

    @property
    def model(self) -> Any:
        """The `transformers` model, loaded when it is first needed."""
        if "model" not in self._modules:
            reset_seed()  # Every device must draw the same fresh weights.
            model = self.build_model()
            self._architecture = self.architecture_class.of(self.config)  # Building may have changed the config.
            if self.gradient_checkpointing:
                if not model.supports_gradient_checkpointing:
                    raise ModelError(
                        f"A {self.config.model_type} model does not support --model.gradient_checkpointing."
                    )
                # The method was renamed within transformers 5, and its old name warns.
                enable = getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable
                enable({"use_reentrant": False})
                model.disable_input_require_grads()  # Only the reentrant kind needs that hook, and it breaks graphs.
            self.architecture.prepare(model)
            run_dropped_layers(model)
            # from_pretrained gives eval mode, and Lightning would train in it, without dropout.
            self._modules["model"] = model.train()
            self._packs = self.supports_packing
        return self._modules["model"]

    @property
    def supports_packing(self) -> bool:
        """Whether several examples may share a row."""
        return self.config.model_type in self.packed_types

    def takes_segments(self, batch: Batch) -> bool:
        """Whether to mask by segment. That is best even unpacked: a 2-D mask is read back to the host."""
        return batch.packed or self._packs

    @property
    def max_positions(self) -> int:
        """The longest sequence that the model can take."""
        return self.architecture.max_positions

    def build_model(self) -> Any:
        """Load the model. A task may then adjust it."""
        return self.backbone.build()

    def configure_model(self) -> None:
        """Load the model, and shard it where the strategy has a device mesh."""
        model = self.model
        device_type = self._trainer.strategy.root_device.type if self._trainer else self.device.type
        # The parity tests cover it for the families that pack.
        use_host_dropout(model, on=device_type == "cpu" and self.supports_packing)
        self._compiles_step = self.compiles_blocks and self.device_mesh is None and device_type != "neuron"
        if self.compiles_blocks and not self._compiles_step:
            compile_blocks(model)
        if self.device_mesh is not None and not is_sharded(model):
            # Lightning would cast after sharding, which FSDP2 does not follow.
            self.trainer.precision_plugin.convert_module(model)
            shard(self, self.device_mesh["data_parallel"], self.entry_points)

    def _first_names(self) -> dict[str, str]:
        """For each name of a parameter, the first of the names that it has."""
        first = {id(parameter): name for name, parameter in self.named_parameters()}
        return {name: first[id(parameter)] for name, parameter in self.named_parameters(remove_duplicate=False)}

    def _apply(self, fn: Any, recurse: bool = True) -> Self:
        """Keep tied weights tied. A move to XLA or back makes a copy for each name."""
        names = self._first_names()
        super()._apply(fn, recurse)
        for name, first in names.items():
            if self.get_parameter(name) is not self.get_parameter(first):
                owner, _, attribute = name.rpartition(".")
                setattr(self.get_submodule(owner), attribute, self.get_parameter(first))
        return self

    @property
    def extra_token_ids(self) -> set[int]:
        """The ids of `extra_tokens`."""
        return set(self.tokenizer.convert_tokens_to_ids(self.backbone.extra_tokens))

    def review(self, examples: Iterable[Example] | None) -> list[str]:
        """Warnings about what the pretrained model brings. A `fit` gives some of its training examples."""
        return []

    def require_trained_head(self) -> None:
        """Refuse a pretrained model that would answer from a random head."""

    def task_state(self) -> dict[str, Any]:
        """What a task stores beside the weights, as plain values."""
        return {}

    def load_task_state(self, state: dict[str, Any]) -> None:
        """Take back what `task_state` gave."""

    def adopt(self, checkpoint: dict[str, Any]) -> None:
        """Take the architecture, tokenizer and labels of a checkpoint, whose weights are to follow."""
        saved = checkpoint[KEY]
        if saved["class"] != self._class_name:
            raise ModelError(
                f"The checkpoint is of a {saved['class']}, not a {self._class_name}. "
                "Use the config of its run, or give its model folder as --model.pretrained."
            )
        self.backbone = self.backbone.restored(saved["backbone"])
        self._modules.pop("model", None)
        self._architecture = None
        self.input_format = saved["input_format"]
        self.load_task_state(saved["task"])

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | os.PathLike[str],
        map_location: Any = "cpu",
        weights_only: bool = True,
        **overrides: Any,
    ) -> Self:
        """The module that wrote a checkpoint, of its own class, with no need of the hub.

        Args:
            checkpoint_path: The file.
            map_location: The device to put it on.
            weights_only: Accepted as in Lightning. No code in the file is run either way.
            **overrides: Options to change, such as `num_beams`.
        """
        checkpoint = read_checkpoint(checkpoint_path)
        name = checkpoint[KEY]["class"]
        found = [each for each in _family(cls) if each.__qualname__ == name]
        if not found:
            raise ModelError(
                f"{checkpoint_path} is of a {name}, which is not a {cls.__name__}, or has not been imported."
            )
        module: Self = found[-1](**checkpoint["hyper_parameters"] | overrides)
        module.adopt(checkpoint)
        module.configure_model()
        module.on_load_checkpoint(checkpoint)
        module.load_state_dict(checkpoint["state_dict"])
        return module.to(torch.device(map_location or "cpu"))

    def serving_settings(self) -> dict[str, Any]:
        """What it takes, beside the `transformers` files, to answer as `predict` does."""
        without_data = {"prefix": "", "max_input_length": min(self.max_positions, 512)}
        return (
            {"format": FOLDER_FORMAT, "task": self.task, "handler": self.handler.__name__}
            | without_data
            | self.input_format
        )

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Write the model and its tokenizer as a folder that plain `transformers` loads, and `serve` too."""
        self.backbone.save(self.model, Path(folder))
        (Path(folder) / "lit_text.json").write_text(json.dumps(self.serving_settings()) + "\n")

    def _frozen_names(self) -> set[str]:
        return {
            name for name, parameter in self.named_parameters(remove_duplicate=False) if not parameter.requires_grad
        }

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Add the model's description, and leave out the frozen base of a LoRA run."""
        checkpoint[KEY] = {
            "format": FORMAT,
            "class": self._class_name,
            "backbone": self.backbone.snapshot(self.model),
            "input_format": self.input_format,
            "task": self.task_state(),
        }
        if self.backbone.lora_rank:
            frozen = self._frozen_names()
            checkpoint["state_dict"] = {
                name: value for name, value in checkpoint["state_dict"].items() if name not in frozen
            }
        if self.trainer.is_global_zero:
            self._bring_to_host(checkpoint)

    def _bring_to_host(self, checkpoint: dict[str, Any]) -> None:
        """A checkpoint then opens on any machine. Tied weights are copied, and so written, once."""
        weights, first = checkpoint["state_dict"], self._first_names()
        copies = {name: value.cpu() for name, value in weights.items() if first.get(name, name) == name}
        checkpoint["state_dict"] = {name: copies[first.get(name, name)] for name in weights}
        for part in checkpoint.keys() & {"optimizer_states", "loops"}:
            checkpoint[part] = move_data_to_device(checkpoint[part], "cpu")

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Put a LoRA run's frozen base back beside what was trained."""
        if self._trainer is not None and os.path.isfile(path := self.trainer.ckpt_path or ""):
            verify_checkpoint(path)  # Lightning has read it, without its checksums.
        self.checkpoint_step = checkpoint["global_step"]
        saved = checkpoint[KEY]["backbone"]
        if saved["lora_rank"] and "state_dict" in checkpoint:
            self.backbone.require_base(saved)
            frozen = self._frozen_names()
            checkpoint["state_dict"] |= {name: value for name, value in self.state_dict().items() if name in frozen}
