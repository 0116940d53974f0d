"""What a checkpoint holds, as typed values. Checkpoints of earlier releases are brought up to date here."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NotRequired, Self, TypedDict

from lit_models.metrics.verdict import Verdict

MODULE_KEY = "lit_text"
"""The entry of a Lightning checkpoint in which the module keeps its state."""
RUN_KEY = "lit_text_run"
"""The entry in which the `fit` command keeps its `RunStamp`."""
FORMAT = 1
"""The version of the format. When a stored field changes its meaning, raise it and migrate in `from_stored`."""


class SavedBackbone(TypedDict):
    """Everything but the weights that is needed to build a model again, without the hub.

    Attributes:
        pretrained: The hub name or the folder that the run started from.
        commit: The commit of a hub model. The oldest checkpoints do not have this key.
        config: The `transformers` config, as JSON.
        generation_config: The generation settings as JSON, or None for a model that generates nothing.
        vocab_size: The rows of the embedding table.
        separate_head: Whether the output layer has its own weights, and does not share the embeddings'.
        tokenizer: The tokenizer's files, by name.
        extra_tokens: The special tokens that the user added.
        characters: The characters that the tokenizer gained for the run's targets. Older checkpoints lack this key.
        lora_rank: The rank of the adapters, or 0 without LoRA.
        lora_alpha: The scale of the adapters, if the user gave one.
        base_digest: A hash of the frozen weights that the adapters were trained on.
        mask_heads: The attention heads that were switched off. Older checkpoints do not have this key.
    """

    pretrained: str
    commit: str | None
    config: str
    generation_config: str | None
    vocab_size: int
    separate_head: bool
    tokenizer: dict[str, bytes]
    extra_tokens: list[str]
    characters: NotRequired[list[str]]
    lora_rank: int
    lora_alpha: float | None
    base_digest: str | None
    mask_heads: dict[str, dict[int, list[int]]] | None


class SavedLosses(TypedDict):
    """The running sums behind `train_loss`: each device's summed losses, and the count of targets."""

    sums: list[list[float]]
    targets: list[float]


class SavedHead(TypedDict, total=False):
    """The state of an encoder's head. Each kind of head has the keys that it needs."""

    label_names: list[str] | None
    temperature: float
    threshold: float | None
    target_format: dict[str, Any]
    max_answer_length: int
    allow_no_answer: bool


@dataclass(frozen=True)
class ModuleState:
    """The part of a checkpoint that the module writes.

    Attributes:
        class_name: The class of the module.
        input_format: How the data module turned texts into inputs.
        scores: The scores of the validation at this step. It is empty if there was none.
        verdict: The intervals and baselines of those scores.
        tokens_seen: The input and target tokens of all steps so far. Older checkpoints lack it.
    """

    class_name: str
    backbone: SavedBackbone
    input_format: dict[str, Any]
    head: SavedHead
    losses: SavedLosses
    scores: dict[str, float]
    verdict: Verdict | None
    tokens_seen: int | None = None

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        """Read the entry of any release. The first one stored no scores and no verdict."""
        verdict = stored.get("verdict")
        return cls(
            class_name=stored["class"],
            backbone=stored["backbone"],
            input_format=stored["input_format"],
            head=stored["task"],
            losses=stored["losses"],
            scores=stored.get("scores", {}),
            verdict=Verdict(**verdict) if verdict else None,
            tokens_seen=stored.get("tokens_seen"),
        )

    def as_stored(self) -> dict[str, Any]:
        """Return plain values, which `torch.load` reads with `weights_only=True`."""
        return {
            "format": FORMAT,
            "class": self.class_name,
            "backbone": self.backbone,
            "input_format": self.input_format,
            "task": self.head,
            "losses": self.losses,
            "scores": self.scores,
            "verdict": asdict(self.verdict) if self.verdict else None,
            "tokens_seen": self.tokens_seen,
        }


@dataclass(frozen=True)
class RunStamp:
    """The run that wrote a checkpoint. It is empty for a checkpoint from a user's own script.

    Attributes:
        id: The run's id, as in its `run.json`.
        settings: The run's settings, by dotted names such as "model.lr".
        examples: The number of examples in each split.
        first_sources: The settings that named the data when the run began.
        token_limit_step: The first step that reaches `--max_tokens`, if the run has that option.
    """

    id: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    examples: dict[str, int] = field(default_factory=dict)
    first_sources: dict[str, Any] = field(default_factory=dict)
    token_limit_step: int | None = None

    @property
    def first_settings(self) -> dict[str, Any]:
        """The settings, with the sources that the run began with."""
        return self.settings | self.first_sources


@dataclass(frozen=True)
class Checkpoint:
    """A Lightning checkpoint that one of our modules has written.

    Attributes:
        step: The optimiser steps that had been done.
        options: The arguments of the module's constructor.
        stored: The dictionary itself, for Lightning and torch. It holds the weights and the optimiser's state.
    """

    step: int
    options: dict[str, Any]
    module: ModuleState
    run: RunStamp
    stored: dict[str, Any] = field(repr=False)

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> Self:
        """Read the dictionary that `torch.load` gives, or that Lightning hands to a hook."""
        return cls(
            step=stored["global_step"],
            options=stored["hyper_parameters"],
            module=ModuleState.from_stored(stored[MODULE_KEY]),
            run=RunStamp(**stored.get(RUN_KEY, {})),
            stored=stored,
        )

    @property
    def rate_share(self) -> float | None:
        """The learning rate that the next step would have had, as a share of its peak, if the checkpoint says."""
        optimizers = self.stored.get("optimizer_states")
        group = optimizers[0]["param_groups"][0] if optimizers else {}
        return group["lr"] / group["initial_lr"] if group.get("initial_lr") else None

    def callback_state(self, state_key: str) -> dict[str, Any]:
        """Return what a callback has saved, or nothing."""
        return self.stored.get("callbacks", {}).get(state_key, {})

    def data_state(self, data_class: type | None = None) -> Any:
        """Return the state that a data module of this class has saved, or None. Without a class, any one counts."""
        if data_class is not None:
            return self.stored.get(data_class.__qualname__)
        for state in self.stored.values():
            if isinstance(state, dict) and "column_names" in state:
                return state
        return None


def store_head(stored: dict[str, Any], head: SavedHead) -> None:
    """Add an encoder's head to the module's part of a checkpoint that is being written."""
    stored[MODULE_KEY]["task"] = head
