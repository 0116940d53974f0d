"""Models with random weights and a tokenizer from the data, for a machine with no hub and for timing the host."""

from pathlib import Path
from typing import Any

import transformers

from benchmarks.contestants import Workload

_T5_BASE = {"d_model": 768, "d_ff": 3072, "num_layers": 12, "num_heads": 12}
# At this width a step does almost no arithmetic, so what is left is the time to launch it. A narrow head too
# has to be small: its logits would otherwise be most of the work.
_NARROW_T5 = {"d_model": 8, "d_kv": 8, "d_ff": 8, "num_heads": 1}
_NARROW_BERT = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
_NARROW_VOCABULARY = 2000


def build_from_config(workload: Workload, texts: list[str], folder: Path) -> str:
    """A model of the published size, or else of the published depth and a width of 8."""
    parts: tuple[Any, Any]
    layers = workload.layers
    if workload.task == "classification":
        size = 30_522
        tokenizer = transformers.BertTokenizer().train_new_from_iterator(texts, size, show_progress=False)
        sizes = (_NARROW_BERT if workload.narrow else {}) | ({"num_hidden_layers": layers} if layers else {})
        parts = transformers.BertModel(transformers.BertConfig(vocab_size=size, **sizes)), tokenizer
    else:
        size = _NARROW_VOCABULARY if workload.narrow else 32_000
        tokenizer = transformers.T5Tokenizer().train_new_from_iterator(texts, size, show_progress=False)
        sizes = _NARROW_T5 if workload.narrow else _T5_BASE if "base" in workload.model else {}
        sizes = sizes | ({"num_layers": layers} if layers else {})
        config = transformers.T5Config(decoder_start_token_id=0, vocab_size=size + 128, **sizes)
        parts = transformers.T5ForConditionalGeneration(config), tokenizer
    for part in parts:
        part.save_pretrained(folder)
    return str(folder)
