"""The speed-ups that patch a library. Each has to show its gain against lit-text without it."""

from contextlib import nullcontext
from typing import Any
from unittest import mock


def _attend_plainly(*args: Any) -> Any:
    from lit_models.speed.host_attention import attend_plainly

    return attend_plainly(*args)


_NARROWING = "lit_models.architectures.encoder.Encoder._layer_to_narrow"
# The case that it should help, what is replaced to turn it off, and by what.
ABLATIONS: dict[str, tuple[str, str, Any]] = {
    "bulk dropout": ("pretraining", "lit_models.speed.host_dropout.applies", lambda *_: False),
    "own attention": ("pretraining", "lit_models.speed.host_attention._attend_by_rows", _attend_plainly),
    "blocks": ("summarization", "lit_models.speed.host_attention.example_blocks", lambda *_: []),
    "first tokens": ("classification", _NARROWING, lambda *_: None),
    "first tokens of words": ("tagging", _NARROWING, lambda *_: None),
    "swapped products": ("generation", "lit_models.handlers.search.quick_products", nullcontext),
}


def turn_off(name: str) -> None:
    """For the rest of this process."""
    from lit_runner.hardware.host_memory import ask_for_huge_pages

    ask_for_huge_pages()  # Before the imports that patching makes, as the program does.
    mock.patch(*ABLATIONS[name][1:]).start()
