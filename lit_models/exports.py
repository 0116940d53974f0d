"""The public names, which the package imports when the first is asked for."""

from lit_models.base import TextModule
from lit_models.bert_classifier import BertClassifier
from lit_models.bert_mlm import BertMLM
from lit_models.encoder import EncoderModule
from lit_models.errors import DivergedError, ModelError
from lit_models.metrics.specialization import specialization_metric
from lit_models.multi_label_classifier import MultiLabelClassifier
from lit_models.regressor import Regressor
from lit_models.seq2seq import Seq2SeqModule
from lit_models.summarizer import Summarizer
from lit_models.t5_mlm import T5MLM
from lit_models.t5_qna import T5QnA
from lit_models.tagger import Tagger
from lit_models.task import Task
from lit_models.translator import Translator
