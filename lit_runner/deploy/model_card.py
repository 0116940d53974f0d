"""The README of a model folder. Whatever a user wrote stands in code blocks, where it stays text."""

import json
import os
import re
from typing import Any
from urllib.parse import urlsplit

import yaml

from datamodules.encoding.template import Template
from datamodules.sources.remote import is_url
from lit_models import TextModule
from lit_models.architectures.mean_pooled_bert import MeanPooledBert
from lit_models.handlers import Handler
from lit_models.handlers.settings import ServingSettings
from lit_models.loading.checkpoint_content import Checkpoint
from lit_models.metrics.verdict import UNSEEN, Verdict
from lit_models.score_text import score_text
from lit_runner.runs.record import RunRecord
from lit_runner.runs.settings import answering_options, defines_the_run, is_source

_SHOWN_TRAINER_SETTINGS = ("trainer.max_epochs", "trainer.max_steps", "max_tokens", "trainer.precision")
_TEXT_SETTINGS = ("data.prefix", "data.input_template", "model.label_names", "model.extra_tokens")
_SERVING = "`code/inference.py` has SageMaker's handlers, and `lit-text serve` answers the same requests."
_POOLING_LAYER = (
    "**Fine-tune this folder only with lit-text.** Its last layer takes the mean of the tokens, with weights that one "
    "step of another trainer would ruin. lit-text takes that layer out when it loads the folder. To predict, use fp32 "
    "or fp16. For ONNX or int8, use `lit-text export`."
)

_LOADING = """\
from transformers import {loader}, AutoTokenizer

folder = "."  # This folder.
tokenizer, model = AutoTokenizer.from_pretrained(folder), {loader}.from_pretrained(folder)
inputs = tokenizer({texts}, truncation=True, max_length={limit}, return_tensors="pt")
"""


def _code_block(text: str, language: str) -> str:
    """Return a Markdown code block, with a fence that is longer than any run of backticks in the text."""
    longest_run = max((len(backticks) for backticks in re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest_run + 1)
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _yaml_block(values: dict[str, Any]) -> str:
    return _code_block(yaml.safe_dump(values, sort_keys=False, allow_unicode=True), "yaml")


def _is_hub_name(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", name)) and not os.path.exists(name)


def _is_hub_dataset(value: Any) -> bool:
    if not isinstance(value, str) or not value.startswith("hf:"):
        return False
    return _is_hub_name(value.removeprefix("hf:").partition(",")[0])


def _base_name(location: str) -> str:
    """Return the name of a file or folder without the path or the URL that leads to it."""
    if not is_url(location):
        return os.path.basename(location.rstrip("/"))
    last_url = location.rpartition("::")[2]  # fsspec chains URLs with two colons.
    path = urlsplit(last_url).path.strip("/")
    return os.path.basename(path) or "a remote folder"


def _without_paths(value: Any, is_path: bool) -> Any:
    """Cut every path and URL in a value down to its base name. A card is made to be shared, and those are private.

    `is_path` says that a text is a path even if it is a relative one.
    """
    if isinstance(value, list | tuple):
        return [_without_paths(item, is_path) for item in value]
    if isinstance(value, dict):
        return {key: _without_paths(item, is_path) for key, item in value.items()}
    if isinstance(value, str) and (is_path or is_url(value) or os.path.isabs(value)):
        return _base_name(value)
    return value


def _public_settings(settings: dict[str, Any], is_from_hub: bool) -> dict[str, Any]:
    """Return the settings without their paths. A model or a data set on the hub keeps its full name, as credit."""
    public = {}
    for name, value in settings.items():
        is_hub_model = name == "model.pretrained" and is_from_hub
        if name in _TEXT_SETTINGS or is_hub_model or _is_hub_dataset(value):
            public[name] = value
        else:
            is_path = is_source(name) or name in ("model.pretrained", "model.tokenizer")
            public[name] = _without_paths(value, is_path)
    return public


def _front_matter(hub_base_model: str | None, serving_settings: ServingSettings) -> str:
    """Return the YAML header that the Hugging Face hub reads."""
    header: dict[str, Any] = {"library_name": "transformers", "tags": ["lit-text"]}
    if hub_base_model:
        header["base_model"] = hub_base_model
    languages = [value for name, value in serving_settings.items() if name.endswith("_lang")]
    if languages:
        header["language"] = languages
    return f"---\n{yaml.safe_dump(header, sort_keys=False)}---"


def _origin(checkpoint: Checkpoint, base_model: str, from_scratch: bool) -> str:
    """Return the block that names the base model and the number of steps."""
    role = "architecture of" if from_scratch else "base model"
    origin = {role: base_model, "steps": checkpoint.step}
    commit = checkpoint.module.backbone.get("commit")
    if commit:
        origin["revision"] = commit
    return _yaml_block(origin)


def _usage(handler: type[Handler], serving_settings: ServingSettings, mask_token: str) -> str:
    """Return the block of Python that runs the model with plain `transformers`."""
    template = serving_settings.get("input_template")
    example_text = template or handler.example_text.replace("{mask}", mask_token)
    arguments = handler.example_arguments(serving_settings["prefix"] + example_text)
    if serving_settings.get("pairs"):
        arguments += ', "Its second text."'
    code = _LOADING.format(loader=handler.loader, texts=arguments, limit=serving_settings["max_input_length"])
    code += f"print({handler.example_output})"
    if serving_settings.get("windowing"):
        code = "# This truncates a long text. lit-text and its endpoints read all of it, in windows.\n" + code
    if template:
        code = "# Put your own texts in place of the {fields}. An endpoint takes them by name.\n" + code
    if "pair_fields" in serving_settings:
        code = f"# An endpoint takes the two texts as {' and '.join(serving_settings['pair_fields'])}.\n{code}"
    return _code_block(code, "python")


def _example_input(serving_settings: ServingSettings) -> Any:
    """Return an input in the form that `predict` takes."""
    text = "Your text here."
    template = serving_settings.get("input_template")
    fields = Template(template).fields if template else serving_settings.get("pair_fields")
    if fields:
        return dict.fromkeys(fields, text)
    return [text, "Its second text."] if serving_settings.get("pairs") else text


def _split_scores(scores: dict[str, float], verdict: Verdict | None, introduction: str) -> list[str]:
    """Return the paragraphs for one split's scores, each with its interval. Those of the unseen rows come first."""
    if not scores:
        return []
    lines = []
    for name in sorted(scores, key=lambda name: not name.endswith(UNSEEN)):
        rounded = float(score_text(name, float(scores[name])))
        line = yaml.safe_dump({name: rounded}).rstrip()
        if verdict and name in verdict.intervals:
            line += f"  # {verdict.support(name)}"
        lines.append(line)
    return [introduction, _code_block("\n".join(lines), "yaml")]


def _scores(checkpoint: Checkpoint, record: RunRecord | None, changed_since_training: list[str]) -> str:
    """Return the scores on the test data, if the run's record has any, and those on the validation data."""
    paragraphs = []
    if record:
        paragraphs += _split_scores(record.test_scores, record.verdict("test"), "On the test data:")
    verdict = checkpoint.module.verdict or Verdict(step=checkpoint.step, examples=0, scores={})
    rows = "By cross-validation." if verdict.folds else "On the validation data."
    introduction = f"{rows} {verdict.caveat(is_tuned=record is not None and record.is_tuned)}"
    if changed_since_training:
        introduction += f" It is from before a change of {', '.join(changed_since_training)}."
    paragraphs += _split_scores(checkpoint.module.scores, checkpoint.module.verdict, introduction)
    return "\n\n".join(paragraphs) or "These weights were not validated."


def _data(example_counts: dict[str, int], settings: dict[str, Any]) -> str:
    if not example_counts:
        return "The checkpoint does not name its data."
    splits = {}
    for split, count in example_counts.items():
        source = settings.get(f"data.{split}") or "part of the train source"
        splits[split] = {"source": source, "examples": count}
    return _yaml_block(splits)


def _shown_settings(settings: dict[str, Any], answering_names: list[str]) -> str:
    """Return the block with the settings that define the run, its length and its answers."""
    shown = {}
    for name, value in settings.items():
        matters = defines_the_run(name) or name in _SHOWN_TRAINER_SETTINGS or name in answering_names
        if matters and value is not None:
            shown[name] = value
    return _yaml_block(shown)


def model_card(module: TextModule, checkpoint: Checkpoint, record: RunRecord | None = None) -> str:
    """Return a README with the base model, data, settings and scores of a checkpoint, and how to use its weights."""
    base_model = checkpoint.module.backbone["pretrained"]
    # Only a model from the hub has a commit. The oldest checkpoints lack that field, so there the name has to tell.
    is_from_hub = bool(checkpoint.module.backbone.get("commit", _is_hub_name(base_model)))

    trained_with = {f"model.{name}": value for name, value in checkpoint.options.items()}
    trained_with |= checkpoint.run.settings
    # These options, such as the number of beams, may have changed since the checkpoint was written.
    answering = {f"model.{name}": module.hparams.get(name) for name in answering_options(type(module))}
    changed = [name for name, value in answering.items() if name in trained_with and value != trained_with[name]]
    if (module.backbone.mask_heads or None) != (checkpoint.module.backbone.get("mask_heads") or None):
        answering["model.mask_heads"] = module.backbone.mask_heads
        changed.append("model.mask_heads")
    settings = _public_settings(trained_with | answering, is_from_hub)

    from_scratch = bool(settings.get("model.from_scratch"))
    is_fine_tuned_hub_model = is_from_hub and "/" in base_model and not from_scratch
    serving_settings = module.serving_settings()
    mask_token = module.tokenizer.special_tokens_map.get("mask_token", "")
    paragraphs = [
        _front_matter(base_model if is_fine_tuned_hub_model else None, serving_settings),
        f"# {module.spec.title}",
        f"A {module.backbone.config.model_type} model, trained with lit-text.",
        _origin(checkpoint, base_model if is_from_hub else _base_name(base_model), from_scratch),
        "## Use",
        _usage(module.spec.handler, serving_settings, mask_token),
    ]
    if isinstance(module.model, MeanPooledBert):
        paragraphs.append(_POOLING_LAYER)
    paragraphs += [
        _SERVING,
        "## Scores",
        _scores(checkpoint, record, changed),
        "## Data",
        _data(checkpoint.run.examples, settings),
        "## Settings",
        _shown_settings(settings, list(answering)),
    ]
    return "\n\n".join(paragraphs) + "\n"


def with_engine(card: str, engine: str, weights: str, checked: str | None, serving_settings: ServingSettings) -> str:
    """Rewrite the section "Use" of a model card for an export to a faster engine. `checked` is the check's table."""
    before_use = card.partition("\n## Use\n")[0]
    before_use = before_use.replace("library_name: transformers", f"library_name: {engine}", 1)
    after_use = card.partition(_SERVING)[2]
    example = json.dumps(_example_input(serving_settings), ensure_ascii=False)
    usage = f'import lit_runner\n\nprint(lit_runner.load(".").predict([{example}]))  # This folder.'
    if checked:
        check = f"Of this export on validation data:\n\n{_code_block(checked, 'text')}"
    else:
        check = "It was not checked on any data."
    paragraphs = [
        "## Use",
        f"For {engine}, in {weights}. It runs without torch, and `transformers` cannot load it.",
        _code_block(usage, "python"),
        _SERVING,
        "## Check",
        check,
        "The scores below are those of the original.",
    ]
    return before_use + "\n" + "\n\n".join(paragraphs) + after_use
