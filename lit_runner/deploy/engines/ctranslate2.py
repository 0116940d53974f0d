"""Converting an encoder-decoder for CTranslate2."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from lit_models.handlers.confidence import token_ids
from lit_models.handlers.engines import CTRANSLATE2_FOLDER
from lit_models.handlers.parts import generation_config_of_part, settings_of_part
from lit_models.handlers.predictor import Predictor
from lit_runner.errors import UsageError

NEEDS = ("ctranslate2",)
# Whether each family's layers begin with their norm. The converter reads that from a field that configs have lost.
_NORM_FIRST = {"t5": True, "mt5": True, "umt5": True, "bart": False, "mbart": True}
# The generation settings that the engine can follow.
_SUPPORTED = {
    "max_new_tokens", "min_new_tokens", "min_length", "num_beams", "length_penalty", "early_stopping",
    "repetition_penalty", "no_repeat_ngram_size", "suppress_tokens", "bad_words_ids", "forced_bos_token_id",
    "forced_eos_token_id", "decoder_start_token_id", "bos_token_id", "eos_token_id", "pad_token_id",
}  # fmt: skip
_WITHOUT_EFFECT = {"use_cache", "cache_implementation", "transformers_version", "_from_model_config", "max_length"}
# With these values, a setting does nothing.
_NEUTRAL_VALUES = {
    "num_return_sequences": 1,
    "encoder_repetition_penalty": 1,
    "num_beam_groups": 1,
    "guidance_scale": 1,
}
_CALIBRATION_TEXTS = 32


def _require_supported(generation: Any) -> None:
    """Raise if a generation config has a setting that the engine cannot follow."""
    unsupported = []
    for name, value in sorted(generation.to_diff_dict().items()):
        is_active = bool(value) and value != _NEUTRAL_VALUES.get(name) and name not in _WITHOUT_EFFECT
        if is_active and name not in _SUPPORTED:
            unsupported.append(name)
    if generation.early_stopping == "never":
        unsupported.append("early_stopping")
    if unsupported:
        raise UsageError(
            f"CTranslate2 cannot generate as this model does with {', '.join(unsupported)}. "
            "Export with a --generation that leaves that out, or without --format."
        )


def _as_tokens(ids: list[int]) -> list[str]:
    """Return the engine's tokens for these ids. In its vocabulary, each token is its own id as text."""
    return [str(token_id) for token_id in ids]


def _search_options(generation: Any) -> dict[str, Any]:
    """Translate a generation config into the options of `translate_batch`."""
    beam_size = generation.num_beams or 1
    if beam_size == 1:
        length_penalty = 0
    elif generation.length_penalty is None:
        length_penalty = 1
    else:
        length_penalty = generation.length_penalty
    max_length = generation.max_new_tokens
    if generation.forced_eos_token_id is not None:
        max_length -= 1  # The forced end token takes the last position.
    # `min_length` counts the decoder's start token.
    min_length = generation.min_new_tokens or max(0, (generation.min_length or 0) - 1)
    suppressed = [[token_id] for token_id in generation.suppress_tokens or ()]
    suppressed += generation.bad_words_ids or ()
    return {
        "beam_size": beam_size,
        "length_penalty": length_penalty,
        "max_decoding_length": max(1, max_length),
        "min_decoding_length": min_length,
        "repetition_penalty": generation.repetition_penalty or 1,
        "no_repeat_ngram_size": generation.no_repeat_ngram_size or 0,
        "suppress_sequences": [_as_tokens(ids) for ids in suppressed] or None,
        "end_token": _as_tokens(token_ids(generation.eos_token_id)),
    }


def settings(original: Predictor) -> dict[str, Any]:
    """Return the settings that the folder stores for this engine. Raise for a model that it cannot run as it is."""
    family = original.model.config.model_type
    if family not in _NORM_FIRST or not original.model.can_generate():
        advice = "Leave out --format" if original.generates else "Try onnx"
        raise UsageError(f"--format ctranslate2 is for T5, BART and mBART that generate, not this {family}. {advice}.")
    generation = original.model.generation_config
    _require_supported(generation)
    parts = {}
    for part in original.settings.get("parts", {}):
        of_part = generation_config_of_part(generation, settings_of_part(original.settings, part))
        _require_supported(of_part)
        parts[part] = _search_options(of_part)
    stored: dict[str, Any] = {"parts": parts} if parts else {}
    return stored | {
        "search": _search_options(generation),
        "start_id": generation.decoder_start_token_id,
        "forced_first_ids": token_ids(generation.forced_bos_token_id),
        "forced_last_ids": token_ids(generation.forced_eos_token_id)[:1],
    }


def _scalable_pairs(model: Any) -> list[tuple[Any, Any]]:
    """Return each pair of linear layers in which scaling an output of the first scales that input of the second."""
    name_pairs = [("v", "o"), ("v_proj", "out_proj"), ("wi_1", "wo")]
    if getattr(model.config, "dense_act_fn", None) == "relu":  # A positive scale passes through ReLU unchanged.
        name_pairs.append(("wi", "wo"))
    pairs = []
    for module in model.modules():
        children = dict(module.named_children())
        for first_name, second_name in name_pairs:
            if first_name in children and second_name in children:
                pairs.append((children[first_name], children[second_name]))
    return pairs


def _input_peaks(original: Predictor, layers: list[Any], texts: list[Any]) -> dict[Any, torch.Tensor]:
    """Run the model on some of the texts, and return the largest magnitude of each input of each layer."""
    peaks: dict[Any, torch.Tensor] = {}

    def record_peak(layer: Any, inputs: tuple[torch.Tensor]) -> None:
        peak = inputs[0].flatten(0, -2).abs().amax(dim=0)
        peaks[layer] = torch.maximum(peak, peaks.get(layer, peak))

    stride = max(1, len(texts) // _CALIBRATION_TEXTS)
    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(record_peak))
        original.run(texts[::stride])
    return peaks


@torch.no_grad()
def _smooth(original: Predictor, texts: list[Any]) -> None:
    """Move outliers from activations into weights, as SmoothQuant does. In float that changes nothing."""
    pairs = _scalable_pairs(original.model)
    peaks = _input_peaks(original, [second for _, second in pairs], texts)
    for first, second in pairs:
        # A unit that these texts never fired may fire on others, so no peak counts as less than the median.
        median_peak = float(peaks[second].median())
        input_peaks = peaks[second].clamp(min=max(1e-5, median_peak))
        weight_peaks = second.weight.abs().amax(dim=0).clamp(min=1e-5)
        scales = (input_peaks / weight_peaks).sqrt()
        second.weight *= scales
        first.weight /= scales.unsqueeze(1)
        if first.bias is not None:
            first.bias /= scales


def _id_tokenizer(vocabulary_size: int, end_token: str) -> SimpleNamespace:
    """Return a stand-in for the tokenizer, whose tokens are the ids as text. The real one runs outside the engine."""
    vocabulary = {str(token_id): token_id for token_id in range(vocabulary_size)}
    return SimpleNamespace(
        bos_token=end_token,
        pad_token=end_token,
        unk_token=end_token,
        eos_token=end_token,
        get_vocab=lambda: vocabulary,
        convert_ids_to_tokens=str,
    )


def _convert(original: Predictor, source: Path, quantization: str, folder: Path) -> None:
    from ctranslate2.converters import TransformersConverter

    model = original.model
    start_id = model.generation_config.decoder_start_token_id
    end_id = token_ids(model.generation_config.eos_token_id)[0]
    model.config.normalize_before = _NORM_FIRST[model.config.model_type]
    model.config.decoder_start_token_id = start_id
    tokenizer = _id_tokenizer(model.config.vocab_size, end_token=str(end_id))

    # The converter would load both from the folder again. It has to take the model in memory, which may be smoothed.
    converter = TransformersConverter(str(source))
    converter.load_model = lambda *args, **kwargs: model
    converter.load_tokenizer = lambda *args, **kwargs: tokenizer
    converter.convert(str(folder / CTRANSLATE2_FOLDER), quantization=quantization, force=True)

    config_path = folder / CTRANSLATE2_FOLDER / "config.json"
    config = json.loads(config_path.read_text())
    config["decoder_start_token"] = str(start_id)
    config_path.write_text(json.dumps(config))


def attempts(
    original: Predictor, source: Path, int8: bool, texts: list[Any]
) -> Iterator[tuple[str, Callable[[Path], None]]]:
    """Yield the ways to write the engine's files into a folder, each with its name, the fastest first.

    The engine gives all weights one type, so no way leaves some layers in float.
    """
    if not int8:
        yield "float32", partial(_convert, original, source, "float32")
        return
    yield "int8", partial(_convert, original, source, "int8")
    _smooth(original, texts)
    yield "int8, with outliers smoothed", partial(_convert, original, source, "int8")
