"""Where a module's config, tokenizer and weights come from: a pretrained model, or a checkpoint."""

import copy
import json
import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import torch
from transformers import AddedToken, AutoConfig, GenerationConfig
from transformers.activations import ACT2FN
from transformers.initialization import no_init_weights

from lit_models.errors import ModelError, first_line
from lit_models.loading import embeddings, hub, lora, saved_config, transformers_internals, vocabulary

# T5Config works these out from the field on the left, unless it is handed them.
_DERIVED_FIELDS = {
    "feed_forward_proj": ("dense_act_fn", "is_gated_act"),
    "tie_word_embeddings": ("scale_decoder_outputs",),
}


def _with_stacks(config: Any) -> list[Any]:
    """A config, and those of its encoder and its decoder where they have their own."""
    return [config, *filter(None, (getattr(config, name) for name in config.sub_configs))]


@dataclass
class Backbone:
    """Loads each part when it is first needed, so that mistakes show before the weights load.

    The attributes are the options of the same names of `TextModule`. `saved` is what `snapshot`
    gave, where the model comes from a checkpoint. `lacks_head` says, once the model is built, whether
    the pretrained one had no weights for some of its head.
    """

    auto_class: Any
    pretrained: str
    tokenizer_source: str | None = None
    from_scratch: bool = False
    config_overrides: dict[str, Any] = field(default_factory=dict)
    extra_tokens: list[str] = field(default_factory=list)
    dropout: float | None = None
    lora_rank: int = 0
    lora_alpha: float | None = None
    revision: str | None = None
    saved: dict[str, Any] | None = None
    base_digest: str | None = None
    lacks_head: bool = False

    def restored(self, saved: dict[str, Any]) -> "Backbone":
        """The backbone of a checkpoint. Only dropout, and where a frozen base lies, are still ours."""
        kept = {name: saved[name] for name in ("extra_tokens", "lora_rank", "lora_alpha")}
        return Backbone(
            self.auto_class, self.pretrained, dropout=self.dropout, revision=self.revision, saved=saved, **kept
        )

    @cached_property
    def config(self) -> Any:
        """The architecture, with the overrides applied."""
        saved = self.saved and AutoConfig.for_model(**json.loads(self.saved["config"]))
        config = saved or self._overridden(self._published_config())
        for part in _with_stacks(config) if self.dropout is not None else ():
            for name, value in part.to_dict().items():
                # LayerDrop is a rate of another size, so it is only turned off.
                is_rate = "dropout" in name or ("layerdrop" in name and not self.dropout)
                if is_rate and (value is None or type(value) in (int, float)):
                    setattr(part, name, float(self.dropout or 0))
        if config.model_type in vocabulary.T5_FAMILY and getattr(config, "decoder_start_token_id", None) is None:
            config.decoder_start_token_id = config.pad_token_id  # A fresh T5Config has none.
        return config

    def _published_config(self) -> Any:
        if Path(self.pretrained).is_file() and not self.from_scratch:
            raise ModelError(
                f"--model.pretrained {self.pretrained} is a file. Give a model folder or a hub name; "
                "a checkpoint goes in --ckpt_path, and a config file needs --model.from_scratch true."
            )
        if self.revision and Path(self.pretrained).exists():
            raise ModelError(f"--model.revision is for a hub model, and {self.pretrained} is on this machine.")
        try:
            return AutoConfig.from_pretrained(self.pretrained, revision=self.revision)
        except Exception as error:  # The hub client and the JSON reader each raise their own.
            raise hub.loading_error(self.pretrained, self.revision, error) from None

    @cached_property
    def commit(self) -> str | None:
        """Of a hub model: the one that its config came from. The other files are taken from it too."""
        if self.saved:
            return self.saved.get("commit") if self.saved["pretrained"] == self.pretrained else None
        _ = self.config
        return hub.cached_commit(self.pretrained, self.revision)

    @cached_property
    def generation_config(self) -> Any:
        """As the pretrained model has it. Older ones keep it in config.json."""
        for name in ("generation_config.json", "config.json"):
            with suppress(OSError):
                return GenerationConfig.from_pretrained(self.pretrained, name, revision=self.commit or self.revision)
        return GenerationConfig()

    @cached_property
    def input_format(self) -> dict[str, Any]:
        """What the pretrained model was trained with, if it is a folder that lit-text wrote."""
        path = Path(self.pretrained) / "lit_text.json"
        return json.loads(path.read_bytes()) if path.is_file() and not self.from_scratch else {}

    def _overridden(self, config: Any) -> Any:
        if not self.config_overrides:
            return config
        fields = config.to_dict()
        for name, value in self.config_overrides.items():
            name = config.attribute_map.get(name, name)
            if name not in fields:
                sizes = [key for key, each in fields.items() if type(each) is int and not key.endswith("_id")]
                raise ModelError(
                    f"--model.config_overrides: a {config.model_type} config has no field {name!r}. "
                    f"It has {', '.join(sizes)} and more."
                )
            fields[name] = value
            for derived in _DERIVED_FIELDS.get(name, ()):
                fields.pop(derived, None)
        try:
            changed = AutoConfig.for_model(**fields)
        except Exception as error:
            raise ModelError(f"--model.config_overrides: {' '.join(str(error).split())}") from None
        for name in ("dense_act_fn", "activation_function", "hidden_act"):
            if (activation := getattr(changed, name, "relu")) not in ACT2FN:
                raise ModelError(
                    f"--model.config_overrides: there is no activation {activation!r}. T5 has relu and gated-gelu."
                )
        if not self.from_scratch and embeddings.wants_separate_head(changed) != embeddings.wants_separate_head(config):
            raise ModelError("Pretrained weights keep their tying. To change it, pass --model.from_scratch true.")
        return changed

    @cached_property
    def tokenizer(self) -> Any:
        """The tokenizer, with the extra tokens."""
        if self.saved:
            return vocabulary.from_files(self.saved["tokenizer"])
        source = self.tokenizer_source or self.pretrained
        if self.tokenizer_source is None and Path(source).is_file():
            source = str(Path(source).parent)
        tokenizer = vocabulary.load_tokenizer(source, self.config, None if self.tokenizer_source else self.commit)
        # Or its decoder, in plain transformers too, would turn `git add .` into `git add.`.
        tokenizer.clean_up_tokenization_spaces = tokenizer.init_kwargs["clean_up_tokenization_spaces"] = False
        self._require_fit(tokenizer, source)
        tokenizer.add_tokens(
            [AddedToken(token, special=True, normalized=False) for token in self.extra_tokens], special_tokens=True
        )
        return tokenizer

    def _require_fit(self, tokenizer: Any, source: str) -> None:
        if self.from_scratch and "vocab_size" not in self.config_overrides:
            return
        if len(tokenizer) > self.config.vocab_size:
            way_out = (
                "Leave vocab_size out of --model.config_overrides"
                if self.from_scratch
                else "Use the model's own tokenizer, or --model.from_scratch true"
            )
            raise ModelError(
                f"The vocabulary of {source} has {len(tokenizer):,} tokens and does not fit the model's "
                f"{self.config.vocab_size:,}. {way_out}."
            )
        if self.from_scratch or self.tokenizer_source is None:
            return
        try:
            own = vocabulary.load_tokenizer(self.pretrained, self.config, self.commit).get_vocab()
        except ModelError:
            return  # The weights come without a tokenizer, so there is nothing to compare.
        given = tokenizer.get_vocab()
        if sum(given.get(token) == index for token, index in own.items()) < 0.9 * len(own):
            raise ModelError(
                f"The vocabulary of {source} does not fit {self.pretrained}, whose weights were trained on another. "
                "Leave out --model.tokenizer, or pass --model.from_scratch true."
            )

    @cached_property
    def tokenizer_files(self) -> dict[str, bytes]:
        """The tokenizer as it is saved. Ask only once it has its languages."""
        return vocabulary.to_files(self.tokenizer)

    def build(self) -> Any:
        """The model in fp32. From a checkpoint it has the right shape, and awaits its weights."""
        config = copy.deepcopy(self.config)
        if self.saved and not self.lora_rank:
            model = self._empty(config, self.saved)
        elif self.from_scratch:
            model = self._fresh(config)
        else:
            model = self._pretrained(config)
        transformers_internals.freeze_unsaved(model)
        if self.saved and self.saved["generation_config"]:
            model.generation_config = GenerationConfig.from_dict(json.loads(self.saved["generation_config"]))
        return model

    def _empty(self, config: Any, saved: dict[str, Any]) -> Any:
        config.vocab_size = saved["vocab_size"]
        with no_init_weights():
            model = self.auto_class.from_config(config, dtype=torch.float32)
        model.tie_weights()
        if saved["separate_head"]:
            embeddings.separate_head(model, torch.empty_like(model.get_output_embeddings().weight))
        return model

    def _fresh(self, config: Any) -> Any:
        tokenizer = self.tokenizer
        follows_tokenizer = self.tokenizer_source and "vocab_size" not in self.config_overrides
        config.vocab_size = len(tokenizer) if follows_tokenizer else max(config.vocab_size, len(tokenizer))
        # T5 and Marian start the decoder with the pad token, and BART with the end token.
        starts_with = (
            "pad_token_id" if getattr(config, "decoder_start_token_id", None) == config.pad_token_id else "eos_token_id"
        )
        for name, token in (("decoder_start_token_id", starts_with), ("forced_eos_token_id", "eos_token_id")):
            if getattr(config, name, None) is not None:
                setattr(config, name, getattr(tokenizer, token))
        if hasattr(config, "decoder_vocab_size"):
            config.decoder_vocab_size = config.vocab_size
        for part, name in product(_with_stacks(config), ("pad_token_id", "bos_token_id", "eos_token_id")):
            part.vocab_size = config.vocab_size
            if getattr(part, name, None) is not None and getattr(tokenizer, name) is not None:
                setattr(part, name, getattr(tokenizer, name))
        self.config = copy.deepcopy(config)
        try:
            model = self.auto_class.from_config(config, dtype=torch.float32)
        except (ValueError, RuntimeError, AssertionError, ZeroDivisionError) as error:
            raise ModelError(f"Cannot build the model: {first_line(error)} Check --model.config_overrides.") from None
        if embeddings.wants_separate_head(config):
            embeddings.separate_head(model)
        return model

    def _pretrained(self, config: Any) -> Any:
        if "engine" in self.input_format:
            raise ModelError(
                f"{self.pretrained} is an engine's folder, which only predict and serve take. Give the run's model/."
            )
        # For a model with only .bin weights, a thread would have the hub convert them, and download them again.
        os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
        try:
            model, report = self.auto_class.from_pretrained(
                self.pretrained,
                config=config,
                revision=self.commit or self.revision,
                dtype=torch.float32,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
                # By default it swaps in kernels from the hub at each change of mode, which fails on XLA.
                use_kernels=False,
            )
        except Exception as error:
            raise hub.refusal(self.pretrained, self.revision, error) or ModelError(
                f"Cannot load the weights of {self.pretrained}: {first_line(error)} Check --model.pretrained."
            ) from None
        fresh = {*report["missing_keys"], *(each[0] for each in report["mismatched_keys"])}
        head = self._task_head(model)
        way_out = "To change the architecture, pass --model.from_scratch true."
        self.lacks_head = bool(fresh)
        if unloaded := sorted(fresh - head):
            lacking = f"{unloaded[0]} and {len(unloaded) - 1} more"
            raise ModelError(f"{self.pretrained} has no weights that fit {lacking}. {way_out}")
        dropped = sorted(name for name in report["unexpected_keys"] if re.search(r"\.(block|layers?)\.[1-9]", name))
        if self.config_overrides and dropped:
            spare = f"{dropped[0]} and {len(dropped) - 1} more of the weights"
            raise ModelError(f"--model.config_overrides leaves no place for {spare}. {way_out}")
        if len(self.tokenizer) > config.vocab_size:
            embeddings.grow_embeddings(model, len(self.tokenizer))
        if self.lora_rank:
            self._adapt(model, head)
        return model

    @staticmethod
    def _task_head(model: Any) -> set[str]:
        """The parameters that a pretrained model may lack: an encoder's head and pooler."""
        if model.can_generate():
            return set()
        body, table = f"{model.base_model_prefix}.", model.get_input_embeddings().weight
        names = (name for name, each in model.named_parameters(remove_duplicate=False) if each is not table)
        return {name for name in names if not name.startswith(body) or ".pooler." in name}

    def _adapt(self, model: Any, head: set[str]) -> None:
        trained = set(head)
        if self.extra_tokens:
            tables = {each.weight for each in (model.get_input_embeddings(), model.get_output_embeddings()) if each}
            trained |= {name for name, parameter in model.named_parameters() if parameter in tables}
        lora.add_adapters(model, self.lora_rank, self.lora_alpha or 2 * self.lora_rank, trained)
        self.base_digest = lora.frozen_digest(model)
        if self.saved:
            self.require_base(self.saved)

    def require_base(self, saved: dict[str, Any]) -> None:
        """Refuse adapters that were trained on other frozen weights."""
        if saved["base_digest"] != self.base_digest and saved["lora_rank"]:
            raise ModelError(
                f"This LoRA checkpoint was trained at rank {saved['lora_rank']} on {saved['pretrained']} (hash "
                f"{saved['base_digest'][:12]}), "
                f"and {self.pretrained} has other weights. Give that base as --model.pretrained."
            )

    def snapshot(self, model: Any) -> dict[str, Any]:
        """All but the weights that is needed to build `model` again, with no hub."""
        return {
            "pretrained": self.pretrained,
            "commit": self.commit,
            "config": self.config.to_json_string(use_diff=False),
            "generation_config": model.generation_config.to_json_string() if model.can_generate() else None,
            "vocab_size": model.config.vocab_size,
            "separate_head": embeddings.has_separate_head(model),
            "tokenizer": self.tokenizer_files,
            "extra_tokens": self.extra_tokens,
            "lora_rank": self.lora_rank,
            "lora_alpha": self.lora_alpha,
            "base_digest": self.base_digest,
        }

    def save(self, model: Any, folder: Path) -> None:
        """Write a folder that plain transformers loads."""
        if self.lora_rank:
            model = copy.deepcopy(model)
            lora.merge_adapters(model)
        model.save_pretrained(folder)
        vocabulary.write_files(vocabulary.for_publishing(self.tokenizer_files), folder)
        for weights in folder.glob("*.safetensors"):
            # safetensors makes files that only their owner can read, and a server is seldom the owner.
            shutil.copymode(folder / "config.json", weights)
        saved_config.for_publishing(folder / "config.json", embeddings.has_separate_head(model))
