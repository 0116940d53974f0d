"""Encoder-decoders for CTranslate2."""

import json
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from lit_models.handlers.confidence import token_ids
from lit_models.handlers.engines import CTRANSLATE2_FOLDER
from lit_runner.deploy.inference import Predictor
from lit_runner.errors import UsageError

NEEDS = ("ctranslate2",)
# Whether each family's layers begin with their norm. The converter reads that from a field that configs have lost.
_NORM_FIRST = {"t5": True, "mt5": True, "umt5": True, "bart": False, "mbart": True}
_HONOURED = {
    "max_new_tokens", "min_new_tokens", "min_length", "num_beams", "length_penalty", "early_stopping",
    "repetition_penalty", "no_repeat_ngram_size", "suppress_tokens", "bad_words_ids", "forced_bos_token_id",
    "forced_eos_token_id", "decoder_start_token_id", "bos_token_id", "eos_token_id", "pad_token_id",
}  # fmt: skip
_WITHOUT_EFFECT = {"use_cache", "cache_implementation", "transformers_version", "_from_model_config", "max_length"}
_AS_UNSET = {"num_return_sequences": 1, "encoder_repetition_penalty": 1, "num_beam_groups": 1, "guidance_scale": 1}
_CALIBRATION_TEXTS = 32


def _search(settings: Any) -> dict[str, Any]:
    """The generation settings, as `translate_batch` takes them."""
    given = {name: value for name, value in settings.to_diff_dict().items() if value and value != _AS_UNSET.get(name)}
    lacking = sorted(given.keys() - _HONOURED - _WITHOUT_EFFECT) + ["early_stopping"] * (
        settings.early_stopping == "never"
    )
    if lacking:
        raise UsageError(
            f"CTranslate2 cannot generate as this model does with {', '.join(lacking)}. "
            "Export with a --generation that leaves that out, or without --format."
        )
    beams, penalty = settings.num_beams or 1, settings.length_penalty
    forbidden = [[each] for each in settings.suppress_tokens or ()] + list(settings.bad_words_ids or ())
    return {
        "beam_size": beams,
        "length_penalty": 0 if beams == 1 else 1 if penalty is None else penalty,
        # A forced end takes the last place.
        "max_decoding_length": max(1, settings.max_new_tokens - (settings.forced_eos_token_id is not None)),
        "min_decoding_length": settings.min_new_tokens or max(0, (settings.min_length or 0) - 1),
        "repetition_penalty": settings.repetition_penalty or 1,
        "no_repeat_ngram_size": settings.no_repeat_ngram_size or 0,
        "suppress_sequences": [list(map(str, ids)) for ids in forbidden] or None,
        "end_token": list(map(str, token_ids(settings.eos_token_id))),
    }


def settings(original: Predictor) -> dict[str, Any]:
    """What the folder has to say for this engine. Refuses a model that it cannot run as it is."""
    if (family := original.model.config.model_type) not in _NORM_FIRST or not original.model.can_generate():
        way_out = "Leave out --format" if original.generates else "Try onnx"
        raise UsageError(f"--format ctranslate2 is for T5, BART and mBART that generate, not this {family}. {way_out}.")
    generation = original.model.generation_config
    return {
        "search": _search(generation),
        "start_id": generation.decoder_start_token_id,
        "forced_first_ids": token_ids(generation.forced_bos_token_id),
        "forced_last_ids": token_ids(generation.forced_eos_token_id)[:1],
    }


def _linear_chains(model: Any) -> Iterator[tuple[Any, Any]]:
    """Each pair of layers in which scaling an output of the first scales that input of the second."""
    for layer in model.modules():
        parts = dict(layer.named_children())
        chains = [("v", "o"), ("v_proj", "out_proj"), ("wi_1", "wo")]
        chains += [("wi", "wo")] * (getattr(model.config, "dense_act_fn", None) == "relu")
        yield from ((parts[first], parts[second]) for first, second in chains if {first, second} <= parts.keys())


@torch.no_grad()
def _smooth(original: Predictor, texts: list[Any]) -> None:
    """Move outliers from activations into weights, as SmoothQuant does. In float that changes nothing."""
    chains, peaks = list(_linear_chains(original.model)), dict[Any, torch.Tensor]()

    def note(layer: Any, inputs: tuple[torch.Tensor]) -> None:
        peak = inputs[0].flatten(0, -2).abs().amax(dim=0)
        peaks[layer] = peak.maximum(peaks.get(layer, peak))

    with ExitStack() as hooks:
        for _, second in chains:
            hooks.enter_context(second.register_forward_pre_hook(note))
        original.run(texts[:: max(1, len(texts) // _CALIBRATION_TEXTS)])
    for first, second in chains:
        # A unit that these texts never fired may fire on others.
        seen = peaks[second].clamp(min=max(1e-5, float(peaks[second].median())))
        scales = (seen / second.weight.abs().amax(dim=0).clamp(min=1e-5)).sqrt()
        second.weight *= scales
        for each in first.parameters():
            each /= scales.view(-1, *[1] * (each.dim() - 1))


def _convert(original: Predictor, source: Path, quantization: str, folder: Path) -> None:
    from ctranslate2.converters import TransformersConverter

    model, generation = original.model, original.model.generation_config
    start, end = str(generation.decoder_start_token_id), str(token_ids(generation.eos_token_id)[0])
    model.config.normalize_before = _NORM_FIRST[model.config.model_type]
    model.config.decoder_start_token_id = generation.decoder_start_token_id
    marks = dict.fromkeys(("bos_token", "pad_token", "unk_token", "eos_token"), end)
    vocabulary = {str(index): index for index in range(model.config.vocab_size)}
    numbered = SimpleNamespace(**marks, get_vocab=lambda: vocabulary, convert_ids_to_tokens=str)
    converter = TransformersConverter(str(source))
    vars(converter).update(load_model=lambda *_, **__: model, load_tokenizer=lambda *_, **__: numbered)
    converter.convert(str(folder / CTRANSLATE2_FOLDER), quantization=quantization, force=True)
    path = folder / CTRANSLATE2_FOLDER / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"decoder_start_token": start}))


def attempts(original: Predictor, source: Path, int8: bool, texts: list[Any]) -> Iterator[tuple[str, Any]]:
    """Ways to write the engine's files into a folder, the fastest first. It gives all weights one type."""
    yield "int8" if int8 else "float32", partial(_convert, original, source, "int8" if int8 else "float32")
    if int8:
        _smooth(original, texts)
        yield "int8, with outliers smoothed", partial(_convert, original, source, "int8")
