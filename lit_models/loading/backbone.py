"""Where a module's config, tokenizer and weights come from: a pretrained model, or a checkpoint."""

import copy
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from transformers import AddedToken, AutoConfig, AutoModelForSeq2SeqLM, GenerationConfig

from datamodules.batch import Batch
from datamodules.encoding.special_tokens import markup_ids
from lit_models.architectures import Architecture, mean_pooled_bert
from lit_models.errors import ModelError
from lit_models.handlers.settings import SETTINGS_FILE
from lit_models.loading import (
    configs,
    embeddings,
    exact_tokenizer,
    head_mask,
    hub,
    lora,
    models,
    tokenizer_checks,
    transformers_internals,
    vocabulary,
)
from lit_models.loading.checkpoint_content import SavedBackbone


@dataclass(frozen=True)
class ModelKind:
    """The kind of `transformers` model that a class of modules trains.

    Attributes:
        auto_class: The class that loads it, such as `AutoModelForMaskedLM`.
        architecture: The base class of the families that it may belong to.
        entry_points: The module's methods beside `forward` that use the weights. FSDP2 has to be told of them.
        needs_plain_lm_head: Whether packing also needs a masked-LM head that can be run on some tokens alone.
    """

    auto_class: Any
    architecture: type[Architecture] = Architecture
    entry_points: tuple[str, ...] = ()
    needs_plain_lm_head: bool = False


@dataclass
class Backbone:
    """Loads each part of a model when it is first needed, so that mistakes show before the weights load.

    Most attributes are the options of the same names of `TextModule` and `EncoderModule`.

    Attributes:
        tokenizer_source: The option `tokenizer`.
        characters: The characters that the tokenizer has gained for this run's targets.
        saved: What a checkpoint says of the model, if it comes from one.
        lora_base: With LoRA, identifies the frozen weights once the model is built.
        lacks_head: Whether the pretrained model had no weights for some of its head, once the model is built.
    """

    kind: ModelKind
    pretrained: str
    revision: str | None = None
    tokenizer_source: str | None = None
    from_scratch: bool = False
    config_overrides: dict[str, Any] = field(default_factory=dict)
    extra_tokens: list[str] = field(default_factory=list)
    dropout: float | None = None
    lora_rank: int = 0
    lora_alpha: float | None = None
    mask_heads: head_mask.HeadMask | None = None
    pooling: str | None = None
    characters: list[str] = field(default_factory=list)
    saved: SavedBackbone | None = None
    lora_base: lora.FrozenBase = field(default_factory=lora.FrozenBase)
    lacks_head: bool = False

    def __post_init__(self) -> None:
        if self.dropout is not None and not 0 <= self.dropout < 1:
            raise ModelError(f"--model.dropout must be at least 0 and below 1, not {self.dropout}.")
        has_bad_alpha = self.lora_alpha is not None and (self.lora_alpha <= 0 or self.lora_rank == 0)
        if self.lora_rank < 0 or has_bad_alpha:
            raise ModelError("--model.lora_rank must be positive, and --model.lora_alpha too where it is given.")
        if self.lora_rank and self.from_scratch:
            raise ModelError("LoRA adapts pretrained weights. Leave out --model.lora_rank or --model.from_scratch.")
        if not all(token.strip() for token in self.extra_tokens):
            raise ModelError("--model.extra_tokens holds an empty token.")
        self._config: Any = None
        self._architecture: Architecture | None = None
        self._packs = False
        self._published_pooling: str | None = None
        self._model: Any = None
        self._character_ids = range(0)
        self._keeps_tokenizer = self.saved is not None

    def restore(self, saved: SavedBackbone) -> None:
        """Become the backbone of a checkpoint. Only dropout, a given head mask and the place of a LoRA base stay."""
        restored = Backbone(
            self.kind,
            self.pretrained,
            revision=self.revision,
            dropout=self.dropout,
            extra_tokens=saved["extra_tokens"],
            characters=saved.get("characters", []),
            lora_rank=saved["lora_rank"],
            lora_alpha=saved["lora_alpha"],
            mask_heads=saved.get("mask_heads") if self.mask_heads is None else self.mask_heads,
            saved=saved,
        )
        vars(self).clear()  # This also drops all that has been loaded.
        vars(self).update(vars(restored))

    # The config, and what follows from it.

    @property
    def config(self) -> Any:
        """The `transformers` config, with the overrides applied."""
        self.load_config()
        return self._config

    def load_config(self) -> None:
        """Read the config, unless that has been done."""
        if self._config is not None:
            return
        if self.saved:
            config = AutoConfig.for_model(**json.loads(self.saved["config"]))
        else:
            config = configs.published_config(self.pretrained, self.revision, self.from_scratch)
            if mean_pooled_bert.has_pooling_layer(config):
                mean_pooled_bert.remove_layer_from_config(config)
            config = configs.with_overrides(config, self.config_overrides, self.from_scratch)
            if self.pooling is not None:
                family: Any = self.kind.architecture.of(config)
                self._published_pooling = family.pooling
                configs.set_pooling(config, self.pooling, family.can_pool_by_mean)
        if self.kind.auto_class is AutoModelForSeq2SeqLM and not config.is_encoder_decoder:
            raise ModelError(
                f"{self.pretrained} is a {config.model_type} model, and this task needs an encoder-decoder such as T5. "
                "Check --model.pretrained."
            )
        if self.dropout is not None:
            configs.set_dropout(config, self.dropout)
        if config.model_type in vocabulary.T5_FAMILY and getattr(config, "decoder_start_token_id", None) is None:
            config.decoder_start_token_id = config.pad_token_id  # A fresh T5Config has none.
        if self.mask_heads:
            head_mask.require_heads(config, self.mask_heads)
        self._config = config

    @property
    def changes_pooling(self) -> bool:
        """Whether the user has asked for another pooling than the pretrained model's, which its head does not fit."""
        self.load_config()
        return self._published_pooling != self.pooling

    @property
    def architecture(self) -> Any:
        """The model's family, which knows how to run it packed."""
        if self._architecture is None:
            self._architecture = self.kind.architecture.of(self.config)
        return self._architecture

    @property
    def supports_packing(self) -> bool:
        """Whether several examples can share a row, with results that are tested against plain transformers."""
        if self.config.model_type not in self.kind.architecture.packed_types():
            return False
        if self.kind.needs_plain_lm_head and not self.architecture.has_plain_lm_head:
            return False
        return self.architecture.keeps_examples_apart

    def takes_segments(self, batch: Batch) -> bool:
        """Return whether to mask a batch by its segments.

        For a family that packs, that is best even in an unpacked run: transformers reads a 2-D mask back to the host.
        """
        return batch.packed or self._packs

    # The other files of the pretrained model.

    @cached_property
    def commit(self) -> str | None:
        """The commit that a hub model's config came from. Its other files are taken from the same one."""
        if self.saved:
            return self.saved.get("commit") if self.saved["pretrained"] == self.pretrained else None
        self.load_config()  # That puts the commit into the hub's cache.
        return hub.cached_commit(self.pretrained, self.revision)

    @cached_property
    def generation_config(self) -> Any:
        """The pretrained model's generation settings."""
        return configs.published_generation_config(self.pretrained, self.commit or self.revision)

    @cached_property
    def input_format(self) -> dict[str, Any]:
        """The settings that the pretrained model was saved with, if it is a folder that lit-text wrote."""
        path = Path(self.pretrained) / SETTINGS_FILE
        if self.from_scratch or not path.is_file():
            return {}
        return json.loads(path.read_bytes())

    @cached_property
    def tokenizer(self) -> Any:
        """The tokenizer, with the extra tokens."""
        if self.saved:
            return vocabulary.from_files(self.saved["tokenizer"])
        if self.tokenizer_source:
            source = self.tokenizer_source
            tokenizer = vocabulary.load_tokenizer(source, self.config, None)
        else:
            is_config_file = Path(self.pretrained).is_file()
            source = str(Path(self.pretrained).parent) if is_config_file else self.pretrained
            tokenizer = vocabulary.load_tokenizer(source, self.config, self.commit)
        # Otherwise its decoder, in plain transformers too, would turn `git add .` into `git add.`.
        tokenizer.clean_up_tokenization_spaces = False
        tokenizer.init_kwargs["clean_up_tokenization_spaces"] = False
        embeddings_follow_tokenizer = self.from_scratch and "vocab_size" not in self.config_overrides
        if not embeddings_follow_tokenizer:
            tokenizer_checks.require_room(tokenizer, source, self.config, self.from_scratch)
        if self.tokenizer_source and not self.from_scratch:
            tokenizer_checks.require_same_vocabulary(tokenizer, source, self.pretrained, self.config, self.commit)
        extra_tokens = [AddedToken(token, special=True, normalized=False) for token in self.extra_tokens]
        tokenizer.add_tokens(extra_tokens, special_tokens=True)
        return tokenizer

    @property
    def pad_id(self) -> int:
        """The id to fill rows with. A tokenizer such as GPT-2's has no pad token."""
        return self.tokenizer.pad_token_id or 0

    @cached_property
    def tokenizer_files(self) -> dict[str, bytes]:
        """The tokenizer as it is saved. Ask only once it has its languages."""
        return vocabulary.to_files(self.tokenizer)

    @cached_property
    def markup_ids(self) -> list[int]:
        """The tokenizer's built-in special tokens, which are left out of a generated text."""
        return sorted(markup_ids(self.tokenizer))

    # Characters that the tokenizer lacks.

    @property
    def takes_characters(self) -> bool:
        """Whether the tokenizer can gain characters. That takes a T5, and one that is not from a checkpoint."""
        if self._keeps_tokenizer or self.config.model_type not in vocabulary.T5_FAMILY:
            return False
        if self._model is not None and embeddings.are_sharded(self._model):
            return False
        return exact_tokenizer.has_unigram_backend(self.tokenizer)

    def add_characters(self, characters: Sequence[str]) -> None:
        """Replace the tokenizer by one that also spells these characters. A model that is built gains their rows."""
        old_size = len(self.tokenizer)
        first_id = self._character_ids.start or old_size
        extended = exact_tokenizer.with_characters(self.tokenizer, characters)
        self._replace_tokenizer(extended, [*self.characters, *characters])
        self._character_ids = range(first_id, len(extended))
        if self._model is None:
            return
        embeddings.start_rows(self._model, range(old_size, len(extended)))
        if self.lora_rank:
            self.lora_base.unfreeze(self._model, embeddings.tables(self._model))

    def follow_characters(self, saved: SavedBackbone) -> bool:
        """Take the tokenizer of a checkpoint that has other characters, and return whether that was needed."""
        self._keeps_tokenizer = True
        characters = saved.get("characters", [])
        if characters == self.characters:
            return False
        self._replace_tokenizer(vocabulary.from_files(saved["tokenizer"]), characters)
        self._character_ids = range(0)
        if self._model is not None:
            embeddings.resize_in_place(self._model, saved["vocab_size"])
        return True

    def _replace_tokenizer(self, tokenizer: Any, characters: list[str]) -> None:
        self.tokenizer = tokenizer
        self.characters = characters
        vars(self).pop("tokenizer_files", None)

    # The model.

    def build(self) -> Any:
        """Build the model in fp32. From a checkpoint it has the right shape, and awaits its weights."""
        if self.saved and not self.lora_rank:
            config = copy.deepcopy(self.config)
            config.vocab_size = self.saved["vocab_size"]
            model = models.empty_model(self.kind.auto_class, config, self.saved["separate_head"])
        elif self.from_scratch:
            model = self._build_from_scratch()
        else:
            model = self._build_pretrained()
        transformers_internals.freeze_unsaved(model)
        if self.saved and self.saved["generation_config"]:
            model.generation_config = GenerationConfig.from_dict(json.loads(self.saved["generation_config"]))
        return model

    def prepare(self, model: Any) -> None:
        """Let the model's family adjust it, and switch its masked heads off, once a module has built it."""
        # Building may have changed the config. Compiled code reads these two, and must not have to work them out.
        self._architecture = self.kind.architecture.of(self.config)
        self._packs = self.supports_packing
        self._architecture.prepare(model)
        self._model = model
        if self.mask_heads:
            head_mask.switch_off(model, self.mask_heads)

    def _build_from_scratch(self) -> Any:
        vocab_size = len(self.tokenizer)
        follows_tokenizer = self.tokenizer_source and "vocab_size" not in self.config_overrides
        if not follows_tokenizer:
            vocab_size = max(vocab_size, self.config.vocab_size)
        configs.fit_to_tokenizer(self.config, self.tokenizer, vocab_size)
        return models.random_model(self.kind.auto_class, copy.deepcopy(self.config))

    def _build_pretrained(self) -> Any:
        if "engine" in self.input_format:
            raise ModelError(
                f"{self.pretrained} is an engine's folder, which only predict and serve take. Give the run's model/."
            )
        config = copy.deepcopy(self.config)
        loaded = models.pretrained_model(self.kind.auto_class, config, self.pretrained, self.revision, self.commit)
        self.lacks_head = loaded.lacks_head
        if self.config_overrides:
            loaded.require_all_layers()
        if len(self.tokenizer) > config.vocab_size:
            embeddings.grow_embeddings(loaded.model, len(self.tokenizer))
        if self._character_ids:
            embeddings.start_rows(loaded.model, self._character_ids)
        if self.lora_rank:
            self._add_adapters(loaded.model)
        return loaded.model

    def _add_adapters(self, model: Any) -> None:
        """Freeze the model but for its head, and for its embeddings if they have new tokens."""
        trained = models.head_parameters(model)
        if self.extra_tokens or self.characters:
            trained.update(embeddings.tables(model))
        lora.add_adapters(model, self.lora_rank, self.lora_alpha or 2 * self.lora_rank, trained)
        self.lora_base.record(model)
        if self.saved:
            self.lora_base.require_same(self.saved, self.pretrained)

    def snapshot(self, model: Any) -> SavedBackbone:
        """Return all but the weights that is needed to build `model` again, without the hub."""
        return {
            "pretrained": self.pretrained,
            "commit": self.commit,
            "config": self.config.to_json_string(use_diff=False),
            "generation_config": model.generation_config.to_json_string() if model.can_generate() else None,
            "vocab_size": model.config.vocab_size,
            "separate_head": embeddings.has_separate_head(model),
            "tokenizer": self.tokenizer_files,
            "extra_tokens": self.extra_tokens,
            "characters": self.characters,
            "lora_rank": self.lora_rank,
            "lora_alpha": self.lora_alpha,
            "base_digest": self.lora_base.digest,
            "mask_heads": self.mask_heads,
        }
