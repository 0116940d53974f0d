"""Runs `generate` on a packed batch that has been encoded, by the fastest way that its device and settings allow."""

from typing import Any

import torch
from torch import Tensor
from transformers import LogitsProcessorList
from transformers.modeling_outputs import BaseModelOutput

from datamodules.batch import Batch, GenerationBudget
from lit_models.handlers.confidence import LogProbabilities
from lit_models.handlers.sampling import seeded_sampling
from lit_models.loading.backbone import Backbone
from lit_models.speed.fixed_generation import generate_in_fixed_shapes
from lit_models.speed.greedy import can_shrink, shrinking_greedy
from lit_models.speed.sharding import is_sharded

_CACHE_BYTES = 2**29
_FP32_BYTES = 4


def generation_budget(config: Any, beams: int, new_tokens: int) -> GenerationBudget:
    """Return how many tokens a model can generate with at once, from its config alone."""
    decoder = getattr(config, "decoder", None) or config
    layer_counts = [getattr(decoder, name, 0) for name in ("num_decoder_layers", "decoder_layers", "num_hidden_layers")]
    layers = next(filter(None, layer_counts), 12)
    # The heads of the largest T5s are together far wider than the model.
    width = max(getattr(decoder, "hidden_size", 1024), getattr(decoder, "d_kv", 0) * getattr(decoder, "num_heads", 0))
    bytes_per_token = 2 * layers * width * _FP32_BYTES * beams  # A key and a value in each layer.
    # A step's logits and their copies take as much as this many tokens do.
    logit_tokens = 4 * getattr(decoder, "vocab_size", 0) // (2 * layers * width)
    return GenerationBudget(tokens=_CACHE_BYTES // bytes_per_token, new_tokens=new_tokens + logit_tokens)


def generate_from_states(
    model: Any, backbone: Backbone, batch: Batch, states: Tensor, tracker: LogProbabilities, seed: int
) -> Tensor:
    """Return the generated ids, with a row for each example.

    Args:
        model: The `transformers` model.
        backbone: The one that built it.
        batch: The inputs.
        states: The encoder's output, laid out like the inputs.
        tracker: Follows the probability of each text.
        seed: With the input, decides what is sampled.
    """
    generation_config = model.generation_config
    sharded = is_sharded(model)
    has_fixed_shapes = batch.static and not sharded
    rows = batch.inputs
    if has_fixed_shapes:  # That search runs on the host, and sends the device only the shapes that it knows.
        states = states.cpu()
        rows = rows.to(torch.device("cpu"))
    padded_states, mask = rows.unpack(states)
    ids, _ = rows.unpack(rows.ids, backbone.tokenizer.pad_token_id or 0)
    arguments = {
        "attention_mask": mask,
        "encoder_outputs": BaseModelOutput(last_hidden_state=padded_states),
        "logits_processor": LogitsProcessorList([tracker]),
    }
    if generation_config.stop_strings:
        arguments["tokenizer"] = backbone.tokenizer

    with seeded_sampling(generation_config, seed, ids, mask):
        if has_fixed_shapes:
            return generate_in_fixed_shapes(backbone.architecture, model, input_ids=ids, **arguments)
        if can_shrink(generation_config) and backbone.architecture.plain_head and not sharded:
            tracker.totals = torch.zeros(len(ids), dtype=torch.float32, device=ids.device)
            return model.generate(
                **arguments,
                custom_generate=shrinking_greedy,
                additive_mask=backbone.supports_packing,
                log_probabilities=tracker.totals,
            )
        # Some settings, such as encoder_no_repeat_ngram_size, read the input's ids. Sharded devices gather weights
        # together, so all go on until the last has finished.
        return model.generate(input_ids=ids, **arguments, synced_gpus=sharded)
