"""`specialization`: measure the heads of a T5, or of each checkpoint of a run, with no training."""

import json
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

import torch
from jsonargparse import Namespace

from callbacks import atomic
from callbacks.specialization import heat_map_figure, save_figure
from datamodules.sources.locate import is_local
from lit_models.metrics.head_controls import ControlledMetric, measure_with_controls
from lit_runner import console
from lit_runner.commands.parser import import_own_module
from lit_runner.commands.specialization import figures
from lit_runner.commands.specialization.importance import Importance, measure_importance
from lit_runner.commands.specialization.inputs import Inputs, read_inputs, require_source
from lit_runner.commands.specialization.subjects import Subject, are_steps_of_one_run, open_subjects, require_comparable
from lit_runner.commands.text_sources import TextParser
from lit_runner.errors import UsageError
from lit_runner.runs import outputs

_NUMBERS = "specialization.json"
_HEAT_MAPS = "specialization.png"
_CURVE = "specialization-curve.png"
_IMPORTANCE = "specialization-importance.png"


def _build_parser(command: str) -> TextParser:
    parser = TextParser(command, "Measure how specialised the encoder heads of a T5 are, and draw the heat maps.")
    parser.add_argument(
        "model",
        nargs="+",
        help="One or more T5 models: hub names, model folders, checkpoints or run folders. A run folder stands "
        "for all its checkpoints.",
    )
    parser.add_argument(
        "--text",
        type=str | None,
        help="The text to measure on, given as for `--data.train`. By default it is the validation data of the "
        "first model's run.",
    )
    parser.add_argument(
        "--inputs",
        type=Literal["chunks", "lines"] | None,
        help="How to read `--text`. `chunks` cuts it into chunks and corrupts them as pretraining does, and "
        "`lines` takes each line or row as it is. The default is `chunks` for a pretraining run and with "
        "`--importance`, and `lines` otherwise.",
    )
    parser.add_argument("--examples", type=int, default=32, help="Average over at most this many examples.")
    parser.add_argument(
        "--max_input_length",
        type=int | None,
        help="The length of an input, in tokens. Longer lines are truncated, and counted. By default it is "
        "that of the run, or else 512.",
    )
    parser.add_argument(
        "--importance",
        type=bool,
        default=False,
        help="Also mask each encoder head of the last model in turn, and measure how much the loss rises.",
    )
    parser.add_argument(
        "--module",
        default=None,
        help="The name of a Python module to import first. It is needed only for a model of a task that you "
        "have written yourself.",
    )
    parser.add_argument("--out", default=".", help=f"The folder for `{_NUMBERS}` and the pictures.")
    return parser


def _parse_options(command: str, args: list[str]) -> Namespace:
    options = _build_parser(command).parse_args(args)
    is_too_short = options.max_input_length is not None and options.max_input_length < 2
    if options.examples < 1 or is_too_short:
        raise UsageError("--examples must be at least 1, and --max_input_length at least 2.")
    if options.inputs is not None and options.text is None:
        raise UsageError("--inputs says how to read --text. Give that too, or leave it out.")
    if options.inputs == "lines" and options.importance:
        raise UsageError("--importance needs targets for its loss, and lines have none. Give --inputs chunks.")
    return options


def _check_outputs(folder: Path, subjects: list[Subject], options: Namespace) -> None:
    """Refuse a folder in which a file of this command would do harm."""
    names = [_NUMBERS, _HEAT_MAPS]
    if len(subjects) > 1:
        names.append(_CURVE)
    if options.importance:
        names.append(_IMPORTANCE)
    inputs = []
    if options.text is not None and is_local(options.text):
        inputs.append(outputs.Input("--text", options.text))
    for subject in subjects:
        if subject.checkpoint is not None:
            inputs += outputs.inputs_of(subject.checkpoint.run.settings)
    for name in names:
        outputs.check_file(folder / name, "--out", inputs)


def _say_result(result: ControlledMetric, inputs: Inputs) -> None:
    console.say(f"specialization_metric {result.metric.value:.6f}, over {inputs.description}")
    console.say(f"  with its 95% interval:      {result.metric}")
    console.say(f"  with shuffled head indices: {result.shuffled}, p = {result.p_value:.3f}")
    console.say(f"  without the position bias:  {result.without_bias}")


def _say_importance(importance: Importance) -> None:
    console.say(f"The loss is {importance.loss:.4f}. Without one encoder head it rises by:")
    console.say("  layer  head  specialization  rise (95% interval)")
    for head in sorted(importance.heads, key=lambda head: -head.loss_rise.value):
        console.say(f"  {head.layer:>5}  {head.head:>4}  {head.specialization:>14.4f}  {head.loss_rise}")
    if importance.rank_correlation is not None:
        console.say(f"The rank correlation of the two is {importance.rank_correlation:.2f}.")


def _measure(subjects: list[Subject], options: Namespace) -> tuple[list[ControlledMetric], Importance | None]:
    """Measure one model after another on the first one's inputs, and print the results as they come."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    inputs = None
    results = []
    for subject in subjects:
        module = subject.load()
        if inputs is None:
            inputs = read_inputs(subject, module, options)
        module.to(device)
        input_ids = [torch.tensor(example.input_ids).long() for example in inputs.examples]
        results.append(measure_with_controls(module.model, input_ids))
        if len(subjects) > 1:
            console.say(subject.name if subject.step is None else f"{subject.name}, step {subject.step:,}")
        _say_result(results[-1], inputs)

    for head, value in results[-1].summary.measured_heads.items():
        console.say(f"  head {head:>2}: {value:.4f}")
    if not options.importance:
        return results, None
    assert inputs is not None
    importance = measure_importance(module, inputs.examples, results[-1].by_layer)
    _say_importance(importance)
    return results, importance


def _as_stored(subject: Subject, result: ControlledMetric) -> dict[str, Any]:
    return {
        "model": subject.name,
        "step": subject.step,
        "interval": result.metric.interval,
        "shuffled": asdict(result.shuffled) | {"p_value": result.p_value},
        "without_position_bias": asdict(result.without_bias),
        **result.summary.as_stored(),
    }


def _write_numbers(
    path: Path, subjects: list[Subject], results: list[ControlledMetric], importance: Importance | None
) -> None:
    """Write the numbers of the last model, and under "models" those of all."""
    models = [_as_stored(subject, result) for subject, result in zip(subjects, results, strict=True)]
    numbers = models[-1] | {"models": models}
    if importance is not None:
        numbers["importance"] = asdict(importance)
    atomic.write_text(path, json.dumps(numbers))


def _draw_comparison(folder: Path, subjects: list[Subject], results: list[ControlledMetric]) -> None:
    """Draw the heat maps and the curve of several models. The checkpoints of one run go by their steps."""
    steps = None
    titles = [subject.name for subject in subjects]
    if are_steps_of_one_run(subjects):
        by_step = {subject.step or 0: result for subject, result in zip(subjects, results, strict=True)}
        steps = sorted(by_step)
        results = [by_step[step] for step in steps]
        titles = [f"Step {step:,}" for step in steps]
    save_figure(figures.heat_maps_figure(results, titles), folder / _HEAT_MAPS)
    save_figure(figures.curve_figure(results, titles, steps), folder / _CURVE)
    console.say(f"Heat maps: {folder / _HEAT_MAPS}")
    console.say(f"Curve: {folder / _CURVE}")


def run(command: str, args: list[str]) -> None:
    options = _parse_options(command, args)
    folder = Path(options.out).expanduser()
    import_own_module(options.module)
    with ExitStack() as cleanup:
        subjects = open_subjects(options.model, cleanup)
        require_source(subjects[0], options)
        _check_outputs(folder, subjects, options)
        require_comparable(subjects)
        results, importance = _measure(subjects, options)

    _write_numbers(folder / _NUMBERS, subjects, results, importance)
    if len(subjects) > 1:
        _draw_comparison(folder, subjects, results)
    else:
        save_figure(heat_map_figure(results[0].summary, subjects[0].name), folder / _HEAT_MAPS)
        console.say(f"Heat map: {folder / _HEAT_MAPS}")
    if importance is not None:
        save_figure(figures.importance_figure(importance, subjects[-1].name), folder / _IMPORTANCE)
        console.say(f"Importance: {folder / _IMPORTANCE}")
