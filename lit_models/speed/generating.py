"""Runs `generate` on a packed batch that has been encoded, by the fastest way that its device and settings allow."""

from typing import Any

import torch
from torch import Tensor
from transformers import LogitsProcessorList
from transformers.modeling_outputs import BaseModelOutput

from datamodules.batch import Batch
from lit_models.handlers.confidence import LogProbabilities
from lit_models.handlers.sampling import seeded_sampling
from lit_models.loading.backbone import Backbone
from lit_models.speed.fixed_generation import generate_in_fixed_shapes
from lit_models.speed.greedy import can_shrink, shrinking_greedy
from lit_models.speed.sharding import is_sharded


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
