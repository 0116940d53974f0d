"""`specialization`: measure a T5's heads on some text, with no training."""

import logging
from pathlib import Path

import torch
from lightning.pytorch.strategies import SingleDeviceStrategy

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


def run(command: str, args: list[str]) -> None:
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

    stem = Path(options.out).expanduser() / "specialization"
    inputs = [outputs.Input("--text", options.text)] if is_local(options.text) else []
    for suffix in (".json", ".png"):
        outputs.check_file(stem.with_suffix(suffix), "--out", inputs)
    texts, seen = reservoir(read_texts([options.text], options.data), options.examples)
    if not texts:
        raise UsageError(f"{options.text} is empty: it holds no text.")
    module = (TextModule.load_from_checkpoint if Path(options.model).is_file() else Seq2SeqModule)(options.model)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    meter = SpecializationMeter(module.config, len(texts))
    if cut := sum(len(ids) > options.max_input_length for ids in module.tokenizer(texts, verbose=False)["input_ids"]):
        limit = f"{options.max_input_length} tokens (--max_input_length)"
        log.warning("%d of %d examples are truncated to %s.", cut, len(texts), limit)
    model = module.model.to(device)
    for ids in module.tokenizer(texts, truncation=True, max_length=options.max_input_length)["input_ids"]:
        meter.update([head_distances(model, torch.tensor(ids, device=device))])
    summary = meter.take(SingleDeviceStrategy())

    picture = save_summary(summary, stem, options.model)
    console.say(f"specialization_metric {summary.value:.6f}, over {len(texts):,} of {seen:,} examples")
    console.say("\n".join(f"  head {head:>2}: {value:.4f}" for head, value in enumerate(summary.by_head.tolist())))
    console.say(f"Heat map: {picture}")
