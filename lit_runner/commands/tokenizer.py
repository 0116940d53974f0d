"""`tokenizer`: train a vocabulary.

For T5 it is a unigram model with sentinels that spells any text, for mBART one with language codes, and for BERT a
WordPiece vocabulary.
"""

import io
import os
import re
import textwrap
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, Literal

import sentencepiece
from jsonargparse import Namespace
from transformers import AutoConfig, BertTokenizer

from callbacks import atomic
from datamodules.sources.locate import is_local
from datamodules.sources.run_files import TOKENIZER_FILES
from lit_models.loading import vocabulary
from lit_models.loading.file_list import LIST_NAME
from lit_runner import console
from lit_runner.commands.text_sources import TextParser, read_texts
from lit_runner.errors import UsageError
from lit_runner.reservoir import reservoir
from lit_runner.runs import outputs

# SentencePiece silently leaves out a sentence of over 4,192 bytes, so long documents are cut up.
_PASSAGE_CHARACTERS = 1000
_SENTENCEPIECE_FILES = {"t5": "spiece.model", "mbart": "sentencepiece.bpe.model"}
# mBART has SentencePiece's defaults.
_T5_SETTINGS: dict[str, Any] = {
    "pad_id": 0,
    "eos_id": 1,
    "unk_id": 2,
    "bos_id": -1,
    "byte_fallback": True,
    "normalization_rule_name": "identity",
    "remove_extra_whitespaces": False,
}
_BYTE_PIECES = 256
_TOO_SMALL = re.compile(r"smaller than required_chars\. \d+ vs (\d+)")


def _passages(texts: Iterable[str]) -> Iterator[str]:
    """Yield the lines of the texts that are not blank, with the long ones cut up."""
    for text in texts:
        for line in text.splitlines():
            if not line.strip():
                continue
            if len(line) <= _PASSAGE_CHARACTERS:
                yield line
            else:
                yield from textwrap.wrap(line, _PASSAGE_CHARACTERS)


def _training_error(message: str, vocab_size: int, on_top: int) -> UsageError:
    """Return SentencePiece's message in the terms of our options. It counts `on_top` pieces beyond `vocab_size`."""
    largest_size = re.search(r"value <= (\d+)", message)
    if largest_size:
        largest = int(largest_size[1]) - on_top
        return UsageError(f"The text is too short for --vocab_size {vocab_size}. Use at most {largest}, or add text.")
    smallest_size = _TOO_SMALL.search(message)
    if smallest_size:
        return UsageError(
            f"The text has more characters than --vocab_size {vocab_size}. "
            f"Use at least {int(smallest_size[1]) - on_top}, or lower --character_coverage."
        )
    without_source_location = message.rpartition("] ")[2]
    return UsageError(f"SentencePiece could not train: {without_source_location}")


def _train_sentencepiece(passages: list[str], options: Namespace, on_top: int = 0) -> bytes:
    """Return a SentencePiece model. T5's byte pieces come `on_top` of a size that has no room for them."""
    settings = _T5_SETTINGS if options.family == "t5" else {}
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(passages),
            model_writer=model,
            model_type="unigram",
            vocab_size=options.vocab_size + on_top,
            character_coverage=options.character_coverage,
            num_threads=os.cpu_count(),
            minloglevel=2,
            **settings,
        )
    except (RuntimeError, ValueError) as error:
        if options.family == "t5" and not on_top and _TOO_SMALL.search(str(error)):
            return _train_sentencepiece(passages, options, on_top=_BYTE_PIECES)
        raise _training_error(str(error), options.vocab_size, on_top) from None
    return model.getvalue()


def _train_unigram(passages: list[str], options: Namespace, folder: Path) -> Any:
    """Train a SentencePiece model, write its file into a folder, and return its tokenizer."""
    model_path = folder / _SENTENCEPIECE_FILES[options.family]
    model_path.write_bytes(_train_sentencepiece(passages, options))
    return vocabulary.from_sentencepiece(model_path, AutoConfig.for_model(options.family))


def _train_word_pieces(passages: list[str], options: Namespace) -> Any:
    """Train a WordPiece tokenizer."""
    if options.character_coverage < 1:
        raise UsageError("A WordPiece vocabulary spells every character. Leave out --character_coverage.")
    # It is cased, because BERT's lower-casing also strips accents, which most languages need.
    untrained = BertTokenizer(do_lower_case=False)
    tokenizer = untrained.train_new_from_iterator(passages, options.vocab_size, show_progress=False)
    if len(tokenizer) > options.vocab_size:
        raise UsageError(
            f"The text has more characters than --vocab_size {options.vocab_size}. Use at least {len(tokenizer)}."
        )
    return tokenizer


def _tokenizer_files_in(folder: Path) -> list[str]:
    """Return the files in a folder that have a tokenizer's names. In a folder without a list, those count as ours."""
    return [name for name in sorted(TOKENIZER_FILES) if (folder / name).is_file()]


def _is_replaceable(folder: Path) -> bool:
    """Return whether a path that exists is an empty folder, or one that this command has written."""
    if not folder.is_dir() or Path.cwd().is_relative_to(folder):
        return False
    names = {path.name for path in folder.iterdir()}
    if "config.json" in names:  # It is a model's folder.
        return False
    is_listed_tokenizer = "tokenizer_config.json" in names and LIST_NAME in names
    return is_listed_tokenizer or names <= TOKENIZER_FILES


def _check_folder(folder: Path, options: Namespace) -> None:
    """Raise if writing the tokenizer's folder would do harm or fail."""
    if folder.exists() and not _is_replaceable(folder):
        raise UsageError(f"--out {options.out} holds other things than a tokenizer. Give a new folder.")
    # A folder or a glob passes over a tokenizer's files, so only a source that names one is at risk.
    inputs = [outputs.Input("TEXT", source) for source in options.text if is_local(source)]
    for name in _tokenizer_files_in(folder):
        outputs.require_no_input(folder / name, "--out", inputs)
    outputs.require_no_harm(folder, "--out", inputs=[])
    outputs.require_writable(folder)


def _parse_options(command: str, args: list[str]) -> Namespace:
    parser = TextParser(command, "Train a vocabulary, and write a folder for --model.tokenizer.")
    parser.add_argument(
        "text", nargs="+", help="One or more sources of text to learn from, each given as for `--data.train`."
    )
    parser.add_argument("--out", required=True, help="The folder to write the tokenizer to.")
    parser.add_argument(
        "--vocab_size",
        type=int,
        default=32000,
        help="How many tokens to learn. T5's sentinel tokens and mBART's language codes are added to these.",
    )
    parser.add_argument(
        "--family",
        type=Literal["t5", "mbart", "bert"],
        default="t5",
        help="The family of models that the tokenizer is for: `t5`, `mbart` or `bert`.",
    )
    parser.add_argument(
        "--max_passages",
        type=int,
        default=1_000_000,
        help="Learn from at most this many lines. A larger corpus is sampled.",
    )
    parser.add_argument(
        "--character_coverage",
        type=float,
        default=1.0,
        help="The share of the text's characters that get a token of their own, from 0.98 to 1. The rarest are "
        "left out. Try 0.9995 for Chinese or Japanese.",
    )
    options = parser.parse_args(args)
    if options.vocab_size < 10 or options.max_passages < 1 or not 0.98 <= options.character_coverage <= 1:
        raise UsageError(
            "--vocab_size must be at least 10, --max_passages at least 1, and --character_coverage from 0.98 to 1."
        )
    return options


def run(command: str, args: list[str]) -> None:
    options = _parse_options(command, args)
    folder = Path(options.out).expanduser().resolve()
    _check_folder(folder, options)
    texts = read_texts(options.text, options.data, both_sides=options.family == "mbart")
    passages, passage_count = reservoir(_passages(texts), options.max_passages)
    if not passages:
        raise UsageError(f"{', '.join(options.text)} is empty: it holds no text.")

    with atomic.replacing_folder(folder, without_list=partial(_tokenizer_files_in, folder)) as new_folder:
        if options.family == "bert":
            tokenizer = _train_word_pieces(passages, options)
        else:
            tokenizer = _train_unigram(passages, options, new_folder)
        vocabulary.write_files(vocabulary.to_files(tokenizer), new_folder)

    learned_from = f"{passage_count:,}"
    if len(passages) < passage_count:
        learned_from = f"{len(passages):,} of {passage_count:,}"
    console.say(
        f"Wrote {len(tokenizer):,} tokens, learned from {learned_from} passages. "
        f"Use them with --model.tokenizer {options.out}"
    )
