"""`--model.generation`: the fields of `GenerationConfig` that a user sets."""

import difflib
import warnings
from typing import Any

import torch
import transformers
from transformers import GenerationConfig

from lit_models.errors import ModelError, first_line

_ONE_TEXT = "a prediction is one text"
_REFUSED = {
    **dict.fromkeys(("num_return_sequences", "return_dict_in_generate", "output_scores", "output_logits"), _ONE_TEXT),
    **dict.fromkeys(("output_attentions", "output_hidden_states"), _ONE_TEXT),
    "token_healing": "it is for a prompt that the output goes on from",
}
_MODES = ("greedy_search", "sample", "beam_search", "beam_sample")
_FOR_BEAMS = ("early_stopping", "length_penalty")
_FOR_SAMPLING = ("temperature", "top_k", "top_p", "min_p", "top_h", "typical_p", "epsilon_cutoff", "eta_cutoff")


def require_known(options: dict[str, Any]) -> None:
    """Refuse a name that `GenerationConfig` would keep and never read, and what no prediction could show."""
    known = [name for name in GenerationConfig().to_dict() if name[0] != "_" and name != "transformers_version"]
    for name, value in options.items():
        if name not in known:
            hint = "".join(f" Did you mean {each}?" for each in difflib.get_close_matches(str(name), known, 1))
            raise ModelError(f"--model.generation: GenerationConfig has no field {name!r}.{hint}")
        if name in _REFUSED and value and (name, value) != ("num_return_sequences", 1):
            raise ModelError(f"--model.generation cannot set {name}, since {_REFUSED[name]}.")
        if name in ("num_beams", "max_new_tokens", "max_length") and (
            type(value) is not int or value < 1 + (name == "max_length")
        ):
            raise ModelError(
                f"--model.generation: {name} must be a whole number that leaves room for a token, not {value!r}."
            )
    if options.keys() >= {"max_length", "max_new_tokens"}:
        raise ModelError("--model.generation: give max_length or max_new_tokens, and not both.")


def apply(settings: Any, options: dict[str, Any], most_tokens: int) -> None:
    """Set the options, and unset what the search then has no use for: saving would refuse it."""
    for name, value in options.items():
        # A command line gives 2 for 2.0, which transformers refuses.
        is_real = type(value) is int and (name.endswith(("repetition_penalty", "_p")) or name == "temperature")
        setattr(settings, name, float(value) if is_real else value)
    limit = options["max_length"] - 1 if "max_length" in options else settings.max_new_tokens  # It counts the start.
    settings.max_new_tokens, settings.max_length = min(limit, most_tokens), None
    for name in {*_FOR_BEAMS * (settings.num_beams == 1), *_FOR_SAMPLING * (not settings.do_sample)} - options.keys():
        setattr(settings, name, None)


def try_out(options: dict[str, Any], num_beams: int, tokenizer: Any) -> None:
    """Generate with a tiny model, since transformers checks most values only then: after an epoch of training."""
    sizes = {"d_model": 4, "d_kv": 4, "d_ff": 4, "num_layers": 1, "num_heads": 1, "decoder_start_token_id": 0}
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
        model = transformers.T5ForConditionalGeneration(
            transformers.T5Config(vocab_size=len(tokenizer), **sizes)
        ).eval()
        settings = model.generation_config
        settings.num_beams, settings.max_new_tokens = num_beams, 2
        try:
            apply(settings, options, 2)
            settings.validate(strict=True)
            if (mode := settings.get_generation_mode().value) not in _MODES:
                raise ValueError(f"these settings ask for {mode}. There are greedy decoding, beams and sampling.")
            model.generate(torch.tensor([[2, 1]]), **{"tokenizer": tokenizer} if settings.stop_strings else {})
        except Exception as error:  # Each of its processors raises its own.
            causes = [line.strip("- ") for line in str(error).splitlines() if line.startswith("- ")]
            raise ModelError(f"--model.generation: {causes[0] if causes else first_line(error)}") from None
