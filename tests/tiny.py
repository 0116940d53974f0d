"""Tiny random models, with vocabularies trained on the bundled samples. No hub is needed."""

import json
import re
import string
from pathlib import Path

import sentencepiece
import torch
import transformers as hf

SAMPLES = Path(__file__).parents[1] / "configs" / "samples"
_NAMES = ("classification.csv", "mlm.txt", "qna.csv", "questions.txt", "regression.csv", "translation.tsv")
LINES = [line for name in _NAMES for line in (SAMPLES / name).read_text().splitlines()]

T5 = {"d_model": 32, "d_kv": 6, "d_ff": 48, "num_layers": 2, "num_heads": 4, "decoder_start_token_id": 0}
BART = {
    "d_model": 32, "encoder_layers": 2, "decoder_layers": 2, "encoder_attention_heads": 4, "decoder_attention_heads": 4,
    "encoder_ffn_dim": 48, "decoder_ffn_dim": 48, "max_position_embeddings": 80,
    "scale_embedding": True, "init_std": 0.1,
}  # fmt: skip
BERT = {
    "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48,
    "max_position_embeddings": 64, "initializer_range": 0.1,
}  # fmt: skip


def pieces(folder, name, **ids):
    folder.mkdir(exist_ok=True)
    with (folder / name).open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([*LINES, string.digits + ":"]),
            model_writer=file,
            vocab_size=500,
            character_coverage=1.0,
            minloglevel=2,
            num_threads=1,
            **ids,
        )
    return folder


def _word_pieces(tokenizer_class):
    words = sorted({word for line in LINES for word in re.findall(r"[a-z]+", line.lower())})
    letters = [mark + each for each in string.ascii_lowercase + string.digits for mark in ("", "##")]
    tokens = dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.punctuation, *letters, *words])
    return tokenizer_class(vocab={token: index for index, token in enumerate(tokens)})


def _byte_pairs(tokenizer_class):
    return tokenizer_class().train_new_from_iterator(LINES, 600, show_progress=False)


class Models:
    def __init__(self, root):
        self._root = root

    def __getitem__(self, name):
        folder = self._root / name
        if not folder.exists():
            with torch.random.fork_rng():
                torch.manual_seed(1)
                for part in self._build(name.removesuffix("+mean")):
                    part.save_pretrained(folder)
            if name.endswith("+mean"):  # This is how Sentence Transformers says what a model was trained for.
                (folder / "1_Pooling").mkdir()
                (folder / "1_Pooling/config.json").write_text('{"pooling_mode_mean_tokens": true}')
        return str(folder)

    def _t5(self, name):
        tokenizer = (
            hf.ByT5Tokenizer()
            if name == "byt5"
            else hf.T5Tokenizer.from_pretrained(
                pieces(self._root / "t5-pieces", "spiece.model", pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
            )
        )
        sizes = T5 | {"vocab_size": len(tokenizer) + 4}
        if name == "t5":
            return hf.T5ForConditionalGeneration(hf.T5Config(**sizes)), tokenizer
        config_class = {"mt5": hf.MT5Config, "umt5": hf.UMT5Config}.get(name, hf.T5Config)
        model = hf.AutoModelForSeq2SeqLM.from_config(
            config_class(**sizes, feed_forward_proj="gated-gelu", tie_word_embeddings=False)
        )
        model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.shared.weight) * 32**-0.5)
        return model, tokenizer

    def _bart(self, name):
        tokenizer_class = {"mbart25": hf.MBartTokenizer, "mbart50": hf.MBart50Tokenizer, "nllb": hf.NllbTokenizer}[name]
        codes = {"extra_special_tokens": ["eng_Latn", "ron_Latn"]} if name == "nllb" else {}
        tokenizer = tokenizer_class.from_pretrained(
            pieces(self._root / "bart-pieces", "sentencepiece.bpe.model"), **codes
        )
        config = (hf.M2M100Config if name == "nllb" else hf.MBartConfig)(
            **BART, vocab_size=len(tokenizer), encoder_layerdrop=0.0, decoder_layerdrop=0.0
        )
        if name == "nllb":
            config.max_position_embeddings = 200  # Its tokenizer spells out more.
        return hf.AutoModelForSeq2SeqLM.from_config(config), tokenizer

    def _marian(self):
        folder = pieces(self._root / "marian-pieces", "source.spm")
        processor = sentencepiece.SentencePieceProcessor(model_file=str(folder / "source.spm"))
        vocabulary = {processor.id_to_piece(index): index for index in range(len(processor))} | {
            "<pad>": len(processor)
        }
        (folder / "vocab.json").write_text(json.dumps(vocabulary))
        tokenizer = hf.MarianTokenizer(
            str(folder / "source.spm"), str(folder / "source.spm"), str(folder / "vocab.json")
        )
        ids = {"pad_token_id": 500, "decoder_start_token_id": 500, "eos_token_id": 2, "forced_eos_token_id": 2}
        return hf.MarianMTModel(hf.MarianConfig(**BART, **ids, vocab_size=501)), tokenizer

    def _t5gemma(self):
        tokenizer = _byte_pairs(hf.RobertaTokenizer)
        stack = {f"{each}_token_id": getattr(tokenizer, f"{each}_token_id") for each in ("pad", "bos", "eos")}
        stack |= BERT | {
            "vocab_size": len(tokenizer),
            "num_key_value_heads": 2,
            "head_dim": 8,
            "query_pre_attn_scalar": 8,
        }
        # Texts are longer than the window, and the cap bends the logits.
        stack |= {"sliding_window": 3, "final_logit_softcapping": 2.0, "max_position_embeddings": 200}
        config = hf.T5GemmaConfig(encoder=dict(stack), decoder=dict(stack), vocab_size=len(tokenizer))
        return hf.T5GemmaForConditionalGeneration(config), tokenizer

    def _build(self, name):
        if name == "t5gemma":
            return self._t5gemma()
        if name in ("bart-seq2seq", "pegasus"):
            tokenizer = _byte_pairs(hf.RobertaTokenizer)
            ids = {f"{each}_token_id": getattr(tokenizer, f"{each}_token_id") for each in ("pad", "bos", "eos")}
            ids |= dict.fromkeys(("decoder_start_token_id", "forced_eos_token_id"), tokenizer.eos_token_id)
            sizes = BART | {"vocab_size": len(tokenizer), "max_position_embeddings": 100}
            config = hf.AutoConfig.for_model(name.removesuffix("-seq2seq"), **sizes, **ids)
            return hf.AutoModelForSeq2SeqLM.from_config(config), tokenizer
        if name in ("t5", "flan", "mt5", "umt5", "byt5"):
            return self._t5(name)
        if name in ("mbart25", "mbart50", "nllb"):
            return self._bart(name)
        if name == "marian":
            return self._marian()
        if name in ("bart", "gpt2"):
            tokenizer = _byte_pairs(hf.RobertaTokenizer if name == "bart" else hf.GPT2Tokenizer)
            ids = {"eos_token_id": tokenizer.eos_token_id, "bos_token_id": tokenizer.bos_token_id}
            sizes = BART | {"pad_token_id": 1} if name == "bart" else {"n_embd": 32, "n_layer": 1, "n_head": 4}
            config = hf.AutoConfig.for_model(name, **sizes, **ids)
        elif name in ("roberta", "xlm-roberta", "camembert", "mpnet"):
            tokenizer = _byte_pairs(hf.RobertaTokenizer)
            config = hf.AutoConfig.for_model(name, **BERT, type_vocab_size=1, pad_token_id=tokenizer.pad_token_id)
        elif name.startswith("modernbert"):
            tokenizer = _byte_pairs(hf.RobertaTokenizer)
            ids = {
                f"{each}_token_id": getattr(tokenizer, f"{each}_token_id")
                for each in ("pad", "bos", "eos", "cls", "sep")
            }
            # Texts are longer than the window of the local layers.
            attention = {"local_attention": 8, "global_attn_every_n_layers": 2}
            config = hf.ModernBertConfig(**BERT, **ids, **attention, classifier_pooling=name.partition("-")[2] or "cls")
        elif name.startswith("deberta-v2"):
            tokenizer = _word_pieces(hf.BertTokenizer)
            v3 = {
                "relative_attention": True,
                "position_buckets": 8,
                "pos_att_type": ["p2c", "c2p"],
                "share_att_key": True,
            }
            v3 |= {"position_biased_input": False, "norm_rel_ebd": "layer_norm", "pooler_hidden_size": 32}
            config = hf.DebertaV2Config(**BERT, **v3, **({"conv_kernel_size": 3} if name.endswith("conv") else {}))
        elif name == "distilbert":
            tokenizer = _word_pieces(hf.DistilBertTokenizer)
            config = hf.DistilBertConfig(dim=32, n_layers=2, n_heads=4, hidden_dim=48, initializer_range=0.1)
        else:
            tokenizer = _word_pieces(hf.BertTokenizer)
            config = hf.AutoConfig.for_model(name, **BERT)
        config.vocab_size = len(tokenizer)
        return hf.AutoModel.from_config(config), tokenizer
