"""A model folder's `config.json`, in a form that transformers 4 and 5 read alike."""

import json
from pathlib import Path
from typing import Any

_THETA_OF_LAYERS = {"full_attention": "global_rope_theta", "sliding_attention": "local_rope_theta"}


def _add_older_rope_fields(config: dict[str, Any]) -> None:
    """Repeat the bases of rotary positions under their older names: transformers 4 ignores `rope_parameters`."""
    rope = config.get("rope_parameters") or {}
    if "rope_theta" in rope:
        config["rope_theta"] = rope["rope_theta"]
    for layers, older_name in _THETA_OF_LAYERS.items():
        if layers in rope:
            config[older_name] = rope[layers]["rope_theta"]


def _add_older_attention_pattern(config: dict[str, Any]) -> None:
    """Say how often ModernBERT has a global layer: transformers 4 ignores its `layer_types`."""
    if config.get("model_type") == "modernbert" and "layer_types" in config:
        later_layers = [*config["layer_types"][1:], "full_attention"]
        config["global_attn_every_n_layers"] = later_layers.index("full_attention") + 1


def for_publishing(path: Path, has_separate_head: bool) -> None:
    """Rewrite a saved config so that transformers 4 reads it too, and leave out where its model came from."""
    config = json.loads(path.read_bytes())
    stacks = [config[name] for name in ("encoder", "decoder") if isinstance(config.get(name), dict)]
    for part in (config, *stacks):
        part.pop("_name_or_path", None)
        _add_older_rope_fields(part)
    _add_older_attention_pattern(config)
    if has_separate_head:
        config["tie_word_embeddings"] = False  # transformers 5 writes true, and version 4 would then drop the head.
    path.write_text(json.dumps(config, indent=2) + "\n")
