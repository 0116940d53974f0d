"""The README of a model folder. Whatever a user wrote stands in code blocks, where it stays text."""

import os
import re
from typing import Any
from urllib.parse import urlsplit

import yaml

from datamodules.sources.remote import is_url
from lit_models import TextModule
from lit_models.handlers import Handler
from lit_models.loading.checkpoint_content import Checkpoint
from lit_models.metrics.verdict import FLATTERS, UNSEEN, Verdict
from lit_runner.runs.folder import RunRecord
from lit_runner.runs.settings import answering_options, defines_the_run, is_source

_SHOWN_TRAINER_SETTINGS = ("trainer.max_epochs", "trainer.max_steps", "trainer.precision")
_TEXT_SETTINGS = ("data.prefix", "data.input_template", "model.label_names", "model.extra_tokens")
_SERVING = "`code/inference.py` has SageMaker's handlers, and `lit-text serve` answers the same requests."

_LOADING = """\
from transformers import {loader}, AutoTokenizer

folder = "."  # This folder.
tokenizer, model = AutoTokenizer.from_pretrained(folder), {loader}.from_pretrained(folder)
inputs = tokenizer({texts}, truncation=True, max_length={limit}, return_tensors="pt")
"""


def _block(text: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _listing(values: dict[str, Any]) -> str:
    return _block(yaml.safe_dump(values, sort_keys=False, allow_unicode=True), "yaml")


def _is_hub_name(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", name)) and not os.path.exists(name)


def _last_name(place: str) -> str:
    """Return the name of a file or folder without the path or the URL that leads to it."""
    if not is_url(place):
        return os.path.basename(place.rstrip("/"))
    path = urlsplit(place.rpartition("::")[2]).path.strip("/")
    return os.path.basename(path) or "a remote folder"


def _without_places(value: Any, is_place: bool = False) -> Any:
    """Cut every path and URL down to its last name. A card is made to be shared, and those are nobody's business.

    `is_place` says that a text is a path even if it is a relative one.
    """
    if isinstance(value, list | tuple):
        return [_without_places(item, is_place) for item in value]
    if isinstance(value, dict):
        return {key: _without_places(item, is_place) for key, item in value.items()}
    if isinstance(value, str) and (is_place or is_url(value) or os.path.isabs(value)):
        return _last_name(value)
    return value


def _public_settings(settings: dict[str, Any], is_from_hub: bool) -> dict[str, Any]:
    public = {}
    for name, value in settings.items():
        if name in _TEXT_SETTINGS or (name == "model.pretrained" and is_from_hub):
            public[name] = value
        elif isinstance(value, str) and value.startswith("hf:") and _is_hub_name(value[3:].partition(",")[0]):
            public[name] = value  # A data set on the hub keeps its credit.
        else:
            is_place = is_source(name) or name in ("model.pretrained", "model.tokenizer")
            public[name] = _without_places(value, is_place)
    return public


def _usage(handler: type[Handler], settings: dict[str, Any], mask: str) -> str:
    text = settings["prefix"] + (settings.get("input_template") or handler.example_text.replace("{mask}", mask))
    texts = handler.example_arguments(text)
    if settings.get("pairs"):
        texts += ', "Its second text."'
    loading = _LOADING.format(loader=handler.loader, texts=texts, limit=settings["max_input_length"])
    fields = "# Put your own texts in place of the {fields}. An endpoint takes them by name.\n"
    return f"{fields * bool(settings.get('input_template'))}{loading}print({handler.example_output})"


def _scores(scores: dict[str, float], verdict: Verdict | None, remark: str) -> list[str]:
    """Those of one split, each with its interval."""
    lines = [
        yaml.safe_dump({name: round(float(value), 4)}).rstrip()
        + (f"  # {verdict.support(name)}" if verdict and name in verdict.intervals else "")
        for name, value in sorted(scores.items(), key=lambda score: not score[0].endswith(UNSEEN))
    ]
    return [remark, _block("\n".join(lines), "yaml")] if lines else []


def model_card(module: TextModule, checkpoint: Checkpoint, record: RunRecord | None = None) -> str:
    """The base model, data, settings and scores of a checkpoint, and how to use its weights."""
    run, served = checkpoint.run, module.serving_settings()
    options = {f"model.{name}": value for name, value in checkpoint.options.items()}
    base = checkpoint.module.backbone["pretrained"]
    # The oldest checkpoints have no commit, which only a model from the hub has.
    is_from_hub = bool(checkpoint.module.backbone.get("commit", _is_hub_name(base)))
    answering = {f"model.{name}": module.hparams.get(name) for name in answering_options(type(module))}
    as_trained = options | run.settings
    settings = _public_settings(as_trained | answering, is_from_hub)
    from_scratch = settings.get("model.from_scratch")
    is_hub_name = is_from_hub and "/" in base and not from_scratch
    header = {"library_name": "transformers", "tags": ["lit-text"]} | ({"base_model": base} if is_hub_name else {})
    if languages := [value for name, value in served.items() if name.endswith("_lang")]:
        header["language"] = languages
    origin = {
        "architecture of" if from_scratch else "base model": base if is_from_hub else _last_name(base),
        "steps": checkpoint.step,
    } | ({"revision": commit} if (commit := checkpoint.module.backbone.get("commit")) else {})
    data = {
        split: {"source": settings.get(f"data.{split}") or "part of the train source", "examples": count}
        for split, count in run.examples.items()
    }
    scores = []
    if record:
        test_verdict = Verdict(**record.verdicts["test"]) if "test" in record.verdicts else None
        scores = _scores(record.test_scores, test_verdict, "On the test data:")
    remark = f"On the validation data. {FLATTERS}"
    if changed := [name for name, value in answering.items() if value != as_trained.get(name, value)]:
        remark += f" It is from before a change of {', '.join(changed)}."
    scores += _scores(checkpoint.module.scores, checkpoint.module.verdict, remark)
    shown = {
        name: value
        for name, value in settings.items()
        if value is not None and (defines_the_run(name) or name in (*_SHOWN_TRAINER_SETTINGS, *answering))
    }
    sections = [
        f"---\n{yaml.safe_dump(header, sort_keys=False)}---",
        f"# {module.spec.title}",
        f"A {module.config.model_type} model, trained with lit-text.",
        _listing(origin),
        "## Use",
        _block(
            _usage(module.spec.handler, served, module.tokenizer.special_tokens_map.get("mask_token", "")), "python"
        ),
        _SERVING,
        "## Scores",
        *(scores or ["These weights were not validated."]),
        "## Data",
        _listing(data) if data else "The checkpoint does not name its data.",
        "## Settings",
        _listing(shown),
    ]
    return "\n\n".join(sections) + "\n"


def with_engine(card: str, engine: str, weights: str, checked: str | None) -> str:
    """A `model_card`, for that model's export to a faster engine."""
    usage = 'import lit_runner\n\nprint(lit_runner.load(".").predict(["Your text here."]))  # This folder.'
    sections = [
        f"For {engine}, in {weights}. It runs without torch, and `transformers` cannot load it.",
        _block(usage, "python"),
        _SERVING,
        "## Check",
        f"Of this export on validation data:\n\n{_block(checked, 'text')}"
        if checked
        else "It was not checked on any data.",
        "The scores below are those of the original.",
    ]
    head, tail = card.partition("\n## Use\n")[0], card.partition(_SERVING)[2]
    return (
        "\n\n".join([head.replace("library_name: transformers", f"library_name: {engine}", 1) + "\n## Use", *sections])
        + tail
    )
