"""Runs `generate` on a packed batch that has been encoded, by the fastest way that its device and settings allow."""

from typing import Any

import torch
from torch import Tensor
from transformers import LogitsProcessorList
from transformers.modeling_outputs import BaseModelOutput

from datamodules.batch import Batch
from lit_models.architectures.masks import padding_mask
from lit_models.handlers.confidence import LogProbabilities
from lit_models.handlers.sampling import seeded_sampling
from lit_models.handlers.search import search
from lit_models.loading.backbone import Backbone
from lit_models.speed.fixed_generation import generate_in_fixed_shapes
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
    ids, _ = rows.unpack(rows.ids, backbone.pad_id)
    arguments = {
        "input_ids": ids,  # Some settings, such as encoder_no_repeat_ngram_size, read them.
        "attention_mask": mask,
        "encoder_outputs": BaseModelOutput(last_hidden_state=padded_states),
    }
    if generation_config.stop_strings:
        arguments["tokenizer"] = backbone.tokenizer

    with seeded_sampling(generation_config, seed, ids, mask):
        if has_fixed_shapes:
            processors = LogitsProcessorList([tracker])
            return generate_in_fixed_shapes(backbone.architecture, model, logits_processor=processors, **arguments)
        if sharded:  # The devices gather weights together, so all go on until the last has finished.
            return model.generate(**arguments, logits_processor=[tracker], synced_gpus=True)
        additive_mask = padding_mask(mask, padded_states.dtype) if backbone.supports_packing else None
        return search(model, tracker, additive_mask, **arguments)
