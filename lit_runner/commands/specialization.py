"""`specialization`: measure a T5's heads on some text, with no training."""

import logging
from pathlib import Path
from typing import Any

import torch
from jsonargparse import Namespace

from callbacks.specialization import save_summary
from datamodules.sources.locate import is_local
from lit_models import Seq2SeqModule, TextModule
from lit_models.metrics.specialization import SpecializationMeter, head_distances
from lit_runner import console
from lit_runner.commands.text_sources import TextParser, read_texts
from lit_runner.errors import UsageError
from lit_runner.reservoir import reservoir
from lit_runner.runs import outputs

log = logging.getLogger(__name__)


def _parse_options(command: str, args: list[str]) -> Namespace:
    parser = TextParser(command, "Measure how specialised the encoder heads of a T5 are, and draw the heat map.")
    parser.add_argument("model", help="A hub name, a model folder or a checkpoint.")
    parser.add_argument("--text", required=True, help="A source, as for --data.train. Each line or row is one example.")
    parser.add_argument("--examples", type=int, default=32, help="The most examples to average over, sampled evenly.")
    parser.add_argument(
        "--max_input_length", type=int, default=512, help="In tokens. Longer examples are truncated, and counted."
    )
    parser.add_argument("--out", default=".", help="The folder for specialization.png and specialization.json.")
    options = parser.parse_args(args)
    if options.examples < 1 or options.max_input_length < 2:
        raise UsageError("--examples must be at least 1, and --max_input_length at least 2.")
    return options


def _load_module(name: str) -> TextModule:
    if Path(name).is_file():
        return TextModule.load_from_checkpoint(name)
    return Seq2SeqModule(name)


def _tokenize(texts: list[str], tokenizer: Any, max_length: int) -> list[list[int]]:
    """Return the token ids of the texts, and warn of those that are truncated."""
    untruncated = tokenizer(texts, verbose=False)["input_ids"]
    truncated_count = sum(len(token_ids) > max_length for token_ids in untruncated)
    if truncated_count:
        log.warning(
            "%d of %d examples are truncated to %d tokens (--max_input_length).",
            truncated_count,
            len(texts),
            max_length,
        )
    return tokenizer(texts, truncation=True, max_length=max_length)["input_ids"]


def run(command: str, args: list[str]) -> None:
    options = _parse_options(command, args)
    output_stem = Path(options.out).expanduser() / "specialization"
    inputs = [outputs.Input("--text", options.text)] if is_local(options.text) else []
    for suffix in (".json", ".png"):
        outputs.check_file(output_stem.with_suffix(suffix), "--out", inputs)
    texts, text_count = reservoir(read_texts([options.text], options.data), options.examples)
    if not texts:
        raise UsageError(f"{options.text} is empty: it holds no text.")

    module = _load_module(options.model)
    meter = SpecializationMeter(module.backbone.config, len(texts))
    examples = _tokenize(texts, module.tokenizer, options.max_input_length)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    model = module.model.to(device)
    for token_ids in examples:
        distances = head_distances(model, torch.tensor(token_ids, device=device))
        meter.update([distances])
    summary = meter.summarise()

    picture = save_summary(summary, output_stem, options.model)
    console.say(f"specialization_metric {summary.value:.6f}, over {len(texts):,} of {text_count:,} examples")
    for head, value in enumerate(summary.by_head.tolist()):
        console.say(f"  head {head:>2}: {value:.4f}")
    console.say(f"Heat map: {picture}")
