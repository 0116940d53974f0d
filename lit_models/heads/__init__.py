"""A file for each kind of head that an encoder can have: its labels, weights, starting values and calibration."""

from lit_models.heads.answer_spans import AnswerSpanHead
from lit_models.heads.base import Head
from lit_models.heads.classes import ClassHead
from lit_models.heads.label_sets import LabelSetHead
from lit_models.heads.numbers import NumberHead
from lit_models.heads.tags import TagHead

__all__ = ["AnswerSpanHead", "ClassHead", "Head", "LabelSetHead", "NumberHead", "TagHead"]
