"""Translation."""

import logging
from typing import Any

from sacrebleu.metrics import CHRF
from torch import Tensor

from datamodules.batch import Batch
from lit_models.handlers.text import TranslationHandler
from lit_models.metrics.translation import CorpusScore, TranslationScorer, bleu_for
from lit_models.seq2seq import Seq2SeqModule
from lit_models.task import Prediction, Task

log = logging.getLogger(__name__)


class Translator(Seq2SeqModule):
    """Any encoder-decoder, scored with sacreBLEU."""

    spec = Task("translation", "Translation", {"bleu": "max", "chrf": "max"}, ("text",), TranslationHandler)

    def __init__(self, pretrained: str = "google-t5/t5-small", **kwargs: Any) -> None:
        """Trains an encoder-decoder to translate.

        Args:
            pretrained: A hub name or a model folder; with from_scratch, also a config file.
            **kwargs: The options of `Seq2SeqModule`.
        """
        super().__init__(pretrained, **kwargs)
        self._signed = False

    def _choose_scores(self) -> None:
        self.eval_metrics["bleu"] = CorpusScore(bleu_for(self.input_format.get("target_lang", "")))
        self.eval_metrics["chrf"] = CorpusScore(CHRF())

    def take_input_format(self, input_format: dict[str, Any]) -> None:
        """BLEU's tokenizer depends on the target language."""
        super().take_input_format(input_format)
        self._choose_scores()

    def build_model(self) -> Any:
        self._choose_scores()
        return super().build_model()

    def start_decoder(self, settings: Any) -> None:
        """For the target language."""
        super().start_decoder(settings)
        tokenizer = self.tokenizer
        if not (code := getattr(tokenizer, "tgt_lang", None)):
            return
        language = (
            tokenizer.get_lang_id(code) if hasattr(tokenizer, "get_lang_id") else tokenizer.convert_tokens_to_ids(code)
        )
        # mBART-25 ends its targets with the language and starts the decoder with it. mBART-50 and
        # NLLB begin their targets with it, after an end-of-sequence token.
        begins_targets = tokenizer(text_target="")["input_ids"][0] == language
        settings.decoder_start_token_id = tokenizer.eos_token_id if begins_targets else language
        settings.forced_bos_token_id = language if begins_targets else None

    def score(self, batch: Batch, outputs: Tensor) -> list[Prediction]:
        predictions = self.predict(batch)
        texts = [each["prediction"] for each in predictions[: len(batch.examples)]]
        for name in ("bleu", "chrf"):
            self.eval_metrics[name].update(texts, [example.references for example in batch.examples])
        return predictions

    def example_scorer(self) -> TranslationScorer:
        return TranslationScorer((self.input_format or self.backbone.input_format).get("target_lang", ""))

    def closeness(self, record: Prediction) -> float:
        """The sentence's chrF."""
        return CHRF().sentence_score(record["prediction"], record.get("targets") or [record["target"]]).score / 100

    def take_scores(self) -> dict[str, float]:
        """The scores. The first time, their signatures are printed."""
        if not self._signed and self.trainer.is_global_zero:
            log.info(
                "BLEU signature: %s\nchrF signature: %s",
                *(self.eval_metrics[name].signature for name in ("bleu", "chrf")),
            )
        self._signed = True
        return super().take_scores()
