"""The head that marks an answer in a passage."""

import re
from typing import Any

from lit_models.errors import ModelError
from lit_models.handlers.answer_spans import USUAL_ANSWER_LENGTH
from lit_models.handlers.settings import ServingSettings
from lit_models.heads.base import Head
from lit_models.loading.backbone import Backbone
from lit_models.loading.checkpoint_content import SavedHead

# A config does not say what its model was trained on, but such models are named for it: squad2, squad_v2, squad-2.0.
_SQUAD_2 = re.compile(r"squad[-_]?v?2(?!\d)", re.IGNORECASE)


class AnswerSpanHead(Head):
    """Gives two logits at every token: that the answer starts there, and that it ends there.

    The arguments after `backbone` are the options of the same names.

    Attributes:
        was_taught_no_answer: Whether its training data has questions without an answer.
    """

    class_suffix = "ForQuestionAnswering"

    def __init__(self, backbone: Backbone, max_answer_length: int | None, allow_no_answer: bool | None) -> None:
        if max_answer_length is not None and max_answer_length < 1:
            raise ModelError(f"--model.max_answer_length must be at least 1, not {max_answer_length}.")
        super().__init__(backbone, label_names=["start", "end"])
        self.was_taught_no_answer = False
        self._given_length = max_answer_length
        self._given_permission = allow_no_answer
        self._saved: SavedHead = {}

    def fits(self, config: Any) -> bool:
        return True

    @property
    def max_answer_length(self) -> int:
        """The most tokens of an answer."""
        return self._given_length or self._trained_length

    @property
    def _trained_length(self) -> int:
        return self._saved.get("max_answer_length") or self.inherited("max_answer_length") or USUAL_ANSWER_LENGTH

    @property
    def allows_no_answer(self) -> bool:
        """Whether it may say that a passage has no answer. Unless the user decides, it may if it has learned to."""
        return self._has_learned_no_answer if self._given_permission is None else self._given_permission

    @property
    def _has_learned_no_answer(self) -> bool:
        if self.was_taught_no_answer:
            return True
        if self._saved:
            return self._saved["allow_no_answer"]
        if self.backbone.input_format:
            return bool(self.inherited("allow_no_answer"))
        name = self.backbone.pretrained.rstrip("/").rpartition("/")[2]
        return self.is_kept and bool(_SQUAD_2.search(name))

    def serving_settings(self) -> ServingSettings:
        return {"max_answer_length": self.max_answer_length, "allow_no_answer": self.allows_no_answer}

    def state(self) -> SavedHead:
        learned: SavedHead = {"max_answer_length": self._trained_length, "allow_no_answer": self._has_learned_no_answer}
        return super().state() | learned

    def load_state(self, state: SavedHead) -> None:
        super().load_state(state)
        self._saved = state
