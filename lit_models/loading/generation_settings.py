"""Works out a model's generation settings, from the pretrained model's, a checkpoint's and the user's."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from datamodules.batch import Example
from lit_models.loading import transformers_internals
from lit_models.loading.backbone import Backbone
from lit_models.loading.checkpoint_content import Checkpoint
from lit_models.loading.generation import FORBIDS, settings_to_drop


class InheritedGeneration:
    """Keeps track of the generation settings that a model comes with, and that must not stay in force.

    Those are the pretrained model's settings that would forbid this run's targets, and what an earlier value of the
    option `generation` has set.
    """

    def __init__(self, backbone: Backbone) -> None:
        self._backbone = backbone
        self._dropped: list[str] = []
        self._warnings: list[str] | None = None
        self._has_seen_examples = False
        self._set_by_option: list[str] = []

    def choose_dropped(self, examples: Iterable[Example] | None, num_beams: int, given: Mapping[str, Any]) -> list[str]:
        """Decide which of the pretrained model's settings to drop, and return warnings about them."""
        if self._backbone.saved or self._backbone.from_scratch:
            return []
        has_new_examples = examples is not None and not self._has_seen_examples
        if self._warnings is None or has_new_examples:
            inherited = self._backbone.generation_config
            pad_id = self._backbone.tokenizer.pad_token_id
            beams = given.get("num_beams", num_beams)
            self._dropped, self._warnings = settings_to_drop(inherited, examples, beams, pad_id, dict(given))
            self._has_seen_examples = examples is not None
        return self._warnings

    def clear(self, generation_config: Any, given: Mapping[str, Any]) -> None:
        """Unset what must not stay, before the settings in `given` are applied."""
        # The ids of special tokens stay, since the model was trained with them.
        outdated = [name for name in self._set_by_option if not name.endswith("_token_id")]
        for name in (*self._dropped, *outdated):
            setattr(generation_config, name, None)
        transformers_internals.make_explicit(generation_config)
        self._set_by_option = list(given)

    def adopt(self, checkpoint: Checkpoint) -> None:
        """Note what the checkpoint's run had set by `generation`. That gives way to this module's option."""
        self._set_by_option = list(checkpoint.options.get("generation") or ())

    @staticmethod
    def drop_as_before(generation_config: Any, checkpoint: Checkpoint, given: Mapping[str, Any]) -> None:
        """Drop again what the checkpoint's run had dropped of the pretrained model's settings."""
        saved = json.loads(checkpoint.module.backbone["generation_config"] or "{}")
        set_by_option = {*given, *(checkpoint.options.get("generation") or ())}
        vars(generation_config).update({name: saved.get(name) for name in FORBIDS.keys() - set_by_option})
