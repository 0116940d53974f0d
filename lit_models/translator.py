"""Translation."""

from typing import Any

from lit_models.defaults.text_to_text import TextToTextDefaults
from lit_models.handlers.text import TranslationHandler
from lit_models.metrics.translation import TranslationScorer
from lit_models.seq2seq import Seq2SeqModule
from lit_models.task import Task


class Translator(Seq2SeqModule):
    """Translates texts with any encoder-decoder. It is scored by sacreBLEU's BLEU and chrF."""

    spec = Task(
        "translation",
        "Translation",
        scores={"bleu": "max", "chrf": "max"},
        label_kinds=("text",),
        handler=TranslationHandler,
        defaults=TextToTextDefaults(),
    )

    def __init__(self, pretrained: str = "google-t5/t5-small", **kwargs: Any) -> None:
        """Trains an encoder-decoder to translate.

        Args:
            pretrained: The model to start from: its name on the Hugging Face hub, or a model folder. With
                `from_scratch`, a config file works too.
            **kwargs: The options of `Seq2SeqModule`.
        """
        super().__init__(pretrained, **kwargs)

    def example_scorer(self) -> TranslationScorer:
        return TranslationScorer(language=self.serving_settings().get("target_lang", ""))

    def start_decoder(self, generation_config: Any) -> None:
        """Make a multilingual model write the target language."""
        super().start_decoder(generation_config)
        tokenizer = self.tokenizer
        code = getattr(tokenizer, "tgt_lang", None)
        if not code:
            return
        if hasattr(tokenizer, "get_lang_id"):
            language_id = tokenizer.get_lang_id(code)
        else:
            language_id = tokenizer.convert_tokens_to_ids(code)
        language_begins_targets = tokenizer(text_target="")["input_ids"][0] == language_id
        if language_begins_targets:  # mBART-50 and NLLB write the language first, after an end token.
            generation_config.decoder_start_token_id = tokenizer.eos_token_id
            generation_config.forced_bos_token_id = language_id
        else:  # mBART-25 ends its targets with the language, and starts its decoder with it.
            generation_config.decoder_start_token_id = language_id
            generation_config.forced_bos_token_id = None
