"""`tokenizer`: train a vocabulary: unigram with T5's sentinels or mBART's language codes, or BERT's WordPiece."""

import io
import os
import re
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

import sentencepiece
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
_FAMILIES = {
    "t5": ("spiece.model", {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}),
    "mbart": ("sentencepiece.bpe.model", {}),
}


def _passages(texts: Iterable[str]) -> Iterator[str]:
    for line in (line for text in texts for line in text.splitlines() if line.strip()):
        yield from [line] if len(line) <= _PASSAGE_CHARACTERS else textwrap.wrap(line, _PASSAGE_CHARACTERS)


def _train(passages: list[str], vocab_size: int, coverage: float, special_ids: dict[str, Any]) -> bytes:
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(passages),
            model_writer=model,
            model_type="unigram",
            vocab_size=vocab_size,
            character_coverage=coverage,
            num_threads=os.cpu_count(),
            minloglevel=2,
            **special_ids,
        )
    except (RuntimeError, ValueError) as error:
        if most := re.search(r"value <= (\d+)", str(error)):
            raise UsageError(
                f"The text is too short for --vocab_size {vocab_size}. Use at most {most[1]}, or add text."
            ) from None
        if least := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
            raise UsageError(
                f"The text has more characters than --vocab_size {vocab_size}. "
                f"Use at least {least[1]}, or lower --character_coverage."
            ) from None
        raise UsageError(f"SentencePiece could not train: {str(error).rpartition('] ')[2]}") from None
    return model.getvalue()


def _word_pieces(passages: list[str], vocab_size: int, coverage: float) -> Any:
    """Cased: BERT's lower-casing also strips accents, which most languages need."""
    if coverage < 1:
        raise UsageError("A WordPiece vocabulary spells every character. Leave out --character_coverage.")
    tokenizer = BertTokenizer(do_lower_case=False).train_new_from_iterator(passages, vocab_size, show_progress=False)
    if len(tokenizer) > vocab_size:
        raise UsageError(f"The text has more characters than --vocab_size {vocab_size}. Use at least {len(tokenizer)}.")
    return tokenizer


def _stored_files(folder: Path) -> list[str]:
    """Name the files that a release wrote into a tokenizer's folder before such folders had a list of them."""
    return [name for name in sorted(TOKENIZER_FILES) if (folder / name).is_file()]


def _check_folder(out: Path, given: str, sources: list[str]) -> None:
    """Refuse all but a new folder, an empty one, and one that this command has written."""
    if out.exists():
        names = {path.name for path in out.iterdir()} if out.is_dir() else {""}
        is_ours = {"tokenizer_config.json", LIST_NAME} <= names or names <= TOKENIZER_FILES
        if not is_ours or "config.json" in names or Path.cwd().is_relative_to(out):
            raise UsageError(f"--out {given} holds other things than a tokenizer. Give a new folder.")
    # A folder or a glob passes over a tokenizer's files, so only a source that names one is at risk.
    inputs = [outputs.Input("TEXT", source) for source in sources if is_local(source)]
    for name in _stored_files(out):
        outputs.require_no_input(out / name, "--out", inputs)
    outputs.require_no_harm(out, "--out", inputs=[])
    outputs.require_writable(out)


def run(command: str, args: list[str]) -> None:
    parser = TextParser(command, "Train a vocabulary, and write a folder for --model.tokenizer.")
    parser.add_argument("text", nargs="+", help="Sources, as for --data.train.")
    parser.add_argument("--out", required=True, help="The folder to write.")
    parser.add_argument(
        "--vocab_size", type=int, default=32000, help="Pieces to learn. Sentinels or language codes come on top."
    )
    parser.add_argument(
        "--family", type=Literal["t5", "mbart", "bert"], default="t5", help="The kind of model that it is for."
    )
    parser.add_argument(
        "--max_passages", type=int, default=1_000_000, help="A larger corpus is sampled down to this many lines."
    )
    parser.add_argument(
        "--character_coverage",
        type=float,
        default=1.0,
        help="The share of the text to spell. Try 0.9995 for Chinese or Japanese.",
    )
    options = parser.parse_args(args)
    if options.vocab_size < 10 or options.max_passages < 1 or not 0.98 <= options.character_coverage <= 1:
        raise UsageError(
            "--vocab_size must be at least 10, --max_passages at least 1, and --character_coverage from 0.98 to 1."
        )
    out = Path(options.out).expanduser().resolve()
    _check_folder(out, options.out, options.text)
    texts = read_texts(options.text, options.data, both_sides=options.family == "mbart")
    passages, seen = reservoir(_passages(texts), options.max_passages)
    if not passages:
        raise UsageError(f"{', '.join(options.text)} is empty: it holds no text.")
    with atomic.replacing_folder(out, without_list=lambda: _stored_files(out)) as partial:
        if options.family == "bert":
            tokenizer = _word_pieces(passages, options.vocab_size, options.character_coverage)
        else:
            name, special_ids = _FAMILIES[options.family]
            (partial / name).write_bytes(_train(passages, options.vocab_size, options.character_coverage, special_ids))
            tokenizer = vocabulary.from_sentencepiece(partial / name, AutoConfig.for_model(options.family))
        vocabulary.write_files(vocabulary.to_files(tokenizer), partial)
    sampled = f"{len(passages):,} of {seen:,}" if seen > len(passages) else f"{seen:,}"
    console.say(
        f"Wrote {len(tokenizer):,} tokens, learned from {sampled} passages. "
        f"Use them with --model.tokenizer {options.out}"
    )
