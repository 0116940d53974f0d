"""The public names, which the package imports when the first is asked for."""

from datamodules.base import TextDataModule
from datamodules.classification import ClassificationDataModule
from datamodules.errors import DataError
from datamodules.labelled_text import LabelledTextDataModule
from datamodules.masked_text import MaskedTextDataModule
from datamodules.multi_label import MultiLabelDataModule
from datamodules.qna import QnADataModule
from datamodules.regression import RegressionDataModule
from datamodules.span_corruption import SpanCorruptionDataModule
from datamodules.summarization import SummarizationDataModule
from datamodules.tagging import TaggingDataModule
from datamodules.text_to_text import TextToTextDataModule
from datamodules.translation import TranslationDataModule
