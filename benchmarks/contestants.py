"""One side of the benchmark, in a process of its own: lit-text's own command, or Hugging Face's Trainer.

The process works only when it is told to, so that the sides can take turns and share whatever else
the machine is doing. It answers each line of its input with one of JSON.
"""

import json
import os
import resource
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
import transformers as hf

from benchmarks import encoder_data
from benchmarks.ablations import turn_off

_LR, _WEIGHT_DECAY, _CLIP = 1e-4, 0.01, 1.0
_NEW_TOKENS = 128


@dataclass(frozen=True)
class Workload:
    """A task of lit-text, with the size of one pass.

    Attributes:
        steps: Batches in a pass over the sample.
        grouped_steps: The same against the Trainer that groups by length, or 0 where that is no choice.
        long: Whether the texts are made-up ones of some hundred tokens.
        verses: Whether the texts are lines of poems, which all have about 12 tokens.
        narrow: Whether the model has random weights and a width of 8.
        layers: The depth of a model with random weights, or 0 for the published one.
        compiles: Whether to measure both sides compiled as well.
        windows: The windows of each example. The Trainer trains on each as an example of its own.
        warm_up: Passes that are not timed. A compiled side meets its shapes in them.
    """

    task: str
    model: str
    batch_size: int
    steps: int
    grouped_steps: int = 0
    max_length: int = 256
    generates: bool = False
    long: bool = False
    verses: bool = False
    narrow: bool = False
    layers: int = 0
    compiles: bool = False
    windows: int = 1
    warm_up: int = 0

    @property
    def turns(self) -> int:
        """Of each side in a pass. A GPU works ahead of the host, so to stop it at each step would slow it."""
        return 1 if self.generates or self.narrow or torch.cuda.is_available() else self.steps


class Stopwatch:
    """Times the turns that the parent asks for, and leaves out the first step of all, which warms up."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._since = 0.0

    @staticmethod
    def _now() -> float:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return time.perf_counter()

    def lap(self, **results: Any) -> None:
        """Report the time since the last lap, and wait for the next turn. The process ends when there is none."""
        seconds = self._now() - self._since
        # Not lit-text's function for it, whose imports would count against the Trainer.
        in_ram = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        memory = (torch.cuda.max_memory_allocated() if torch.cuda.is_available() else in_ram) / 2**30
        os.write(
            int(os.environ["RESULTS_FD"]), json.dumps({"seconds": seconds, "gib": memory} | results).encode() + b"\n"
        )
        if not sys.stdin.readline():
            os._exit(0)
        self.start()

    def start(self) -> None:
        """Time from now."""
        self._since = self._now()

    def after_step(self, step: int) -> None:
        """End the turn, if this step was its last."""
        if (step - 1) % (self._workload.steps // self._workload.turns) == 0:
            self.lap()


def mixture_parts(sample: Path) -> dict[str, Any]:
    """The parts of the mixture's workload: the questions of the sample, and the text beside it."""
    return {
        "questions": {"class_path": "QnADataModule", "train": str(sample)},
        "text": {"class_path": "SpanCorruptionDataModule", "train": str(sample.with_name("text.jsonl"))},
    }


def run_lit_text(workload: Workload, sample: Path, folder: Path, precision: str, options: list[str]) -> None:
    """`fit` or `test`, with its own loggers and callbacks."""
    from lit_runner import main

    settings = {
        "run_dir": folder,
        "model.pretrained": workload.model,
        "data.global_batch_size": workload.batch_size,
        "data.max_input_length": workload.max_length,
        "data.cache_dir": folder / "cache",
        "trainer.precision": precision,
        "trainer.devices": 1,
        "trainer.callbacks+": json.dumps(
            {"class_path": "benchmarks.timing.Laps", "init_args": {"fields": vars(workload)}}
        ),
    }
    if workload.generates:
        settings |= {"data.test": sample, "model.max_new_tokens": _NEW_TOKENS}
    else:
        settings |= {"data.train": sample, "data.val_fraction": 0, "model.lr": _LR, "model.weight_decay": _WEIGHT_DECAY}
        settings |= {"trainer.limit_train_batches": workload.steps}  # Pretraining's text has a few chunks more.
        settings |= {"trainer.gradient_clip_val": _CLIP, "trainer.max_epochs": 1000}
        settings |= {"trainer.log_every_n_steps": workload.steps}
    if workload.task in ("qna", "translation", "summarization"):
        settings |= {"data.max_target_length": workload.max_length}
    if workload.task in ("classification", "multi-label"):  # The Trainer's model reads only the first token.
        settings |= {"model.pooling": "first"}
    if workload.task == "mixture":
        del settings["data.train"]
        settings |= {"data.parts": json.dumps(mixture_parts(sample))}
    if workload.task == "mlm":  # In every pass, which is more often than the config's 4 examples in 50 steps.
        settings |= {"model.specialization_examples": 1}
    args = [
        "--config",
        f"plain/{workload.task}",
        "--checkpoint.include_start=false",
        *(f"--{name}={value}" for name, value in settings.items()),
        *options,
    ]
    while True:
        main(["test" if workload.generates else "fit", *args])


def _head_rows(model: Any, tokens: int) -> float:
    name = type(model).__name__
    return 0.15 * tokens if name.endswith("MaskedLM") else tokens if name.endswith("TokenClassification") else 1


def useful_flops(model: Any, examples: list[dict[str, Any]]) -> float:
    """The matrix products that training on one example needs, on average, with no padding."""
    config, total = model.config, 0.0
    sizes = {name: layer.weight.numel() for name, layer in model.named_modules() if isinstance(layer, torch.nn.Linear)}
    reads_input = ("encoder.", "transformer.", "model.layers.", "EncDecAttention.k", "EncDecAttention.v")
    for_input = sum(size for name, size in sizes.items() if any(part in name for part in reads_input))
    for example in examples:
        inputs = len(example["input_ids"])
        targets = len(example["labels"]) if config.is_encoder_decoder else _head_rows(model, inputs)
        pairs = inputs**2 + config.is_encoder_decoder * (targets**2 + targets * inputs)
        attention = 2 * pairs * config.num_hidden_layers * config.hidden_size
        total += 6 * (inputs * for_input + targets * (sum(sizes.values()) - for_input) + attention)
    return total / len(examples)


def run_trainer(workload: Workload, sample: Path, folder: Path, precision: str, side: str) -> None:
    """The Trainer with SDPA, fused AdamW and dynamic padding. A side such as "sorted, batch 64" has its own batch."""
    watch, tokenizer = Stopwatch(workload), hf.AutoTokenizer.from_pretrained(workload.model)
    examples, encodes = json.loads(sample.with_name("tokens.json").read_text()), workload.task in encoder_data.TASKS
    if side.startswith("sorted"):
        examples.sort(key=lambda example: -len(example["input_ids"]))
        workload = replace(workload, batch_size=int(side.split()[-1]))
    if encodes:
        labels = len(
            encoder_data.label_names([("", each.get("target", [])) for each in map(json.loads, sample.open())])
        )
        model, collator = encoder_data.model_and_collator(workload.task, workload.model, labels, tokenizer)
    else:
        model = hf.AutoModelForSeq2SeqLM.from_pretrained(workload.model, attn_implementation="sdpa", use_kernels=False)
        collator = hf.DataCollatorForSeq2Seq(tokenizer, model)

    class Laps(hf.TrainerCallback):
        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            if state.global_step == 1:
                watch.lap(flops=useful_flops(model, examples) * workload.windows)
            else:
                watch.after_step(state.global_step)

    arguments = hf.Seq2SeqTrainingArguments(
        folder,
        per_device_train_batch_size=workload.batch_size * workload.windows,
        per_device_eval_batch_size=workload.batch_size,
        learning_rate=_LR,
        weight_decay=_WEIGHT_DECAY,
        max_grad_norm=_CLIP,
        optim="adamw_torch_fused",
        num_train_epochs=1000,
        logging_steps=workload.steps,
        save_strategy="no",
        report_to=[],
        bf16=precision == "bf16-mixed",
        use_cpu=not hf.utils.is_torch_cuda_available(),
        train_sampling_strategy="sequential",  # The sample is in its batches already, random or grouped.
        torch_compile=side == "compiled",
        predict_with_generate=workload.generates,
    )
    trainer = (hf.Trainer if encodes else hf.Seq2SeqTrainer)(
        model, arguments, collator, examples, processing_class=tokenizer, callbacks=[Laps()]
    )
    if not workload.generates:
        trainer.train()
    trainer.predict(examples[: workload.batch_size], max_new_tokens=_NEW_TOKENS)
    watch.lap()
    while True:
        ids = trainer.predict(examples, max_new_tokens=_NEW_TOKENS).predictions
        watch.lap(outputs=tokenizer.batch_decode(ids.clip(min=0), skip_special_tokens=True))


if __name__ == "__main__":
    side, fields, sample_file, chosen_precision, *more = sys.argv[1:]
    given = Workload(**json.loads(fields)), Path(sample_file), Path(tempfile.mkdtemp(dir=Path(sample_file).parent))
    if side.startswith("lit-text"):
        if without := side.partition(" without ")[2]:
            turn_off(without)
        run_lit_text(*given, chosen_precision, [f"--model.compile={side == 'lit-text compiled'}", *more])
    else:
        run_trainer(*given, chosen_precision, side)
