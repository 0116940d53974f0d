"""The names that are kept from release to release, and what the reference says of each."""

import importlib
import inspect
import pkgutil
from collections import ChainMap
from dataclasses import dataclass, is_dataclass
from typing import Any

from docs.generate import docstrings

PACKAGES = ("lit_runner", "lit_models", "datamodules", "callbacks")
"""All that these export is public."""
MEMBERS = {
    "datamodules.Denoiser": "mask",
    "datamodules.TextDataModule": "global_batch_size",
    "datamodules.TextToTextDataModule": "input_names target_names",
    "datamodules.batch.Batch": "examples labels",
    "datamodules.batch.Example": "references",
    "datamodules.sources.layouts.Layout": "file head recognised rows",
    "datamodules.sources.layouts.RecordLayout": "recognised records",
    "datamodules.sources.layouts.TableLayout": "recognised records",
    "datamodules.sources.table.Row": "line cells",
    "lit_models.EncoderModule": "head training_weights logits",
    "lit_models.T5Mixture": "predict_texts",
    "lit_models.Task": "name title scores label_kinds handler panels defaults",
    "lit_models.TextModule": """
        spec monitor tokenizer model handler backbone optimization eval_metrics input_format verdict lr
        forward as_batch predict_texts save_pretrained load_from_checkpoint log training_step configure_optimizers
        build_model build_optimizer loss_sum training_loss score predict example_scorer
    """,
    "lit_models.architectures.Encoder": "model_types packs first_position",
    "lit_models.defaults.base.Chosen": "model data trainer checkpoint reasons",
    "lit_models.handlers.Handler": "record respond schema run joins_by",
    "lit_models.handlers.text.TextHandler": "key",
    "lit_models.heads.ClassHead": "",
    "lit_models.heads.LabelSetHead": "",
    "lit_models.heads.NumberHead": "",
    "lit_models.heads.TagHead": "",
    "lit_models.metrics.Ratio": "update",
    "lit_models.metrics.scorer.Scorer": "names copies_input numbers sums scores extremes baseline",
    "lit_runner.deploy.folders.Model": "predict",
    "lit_runner.hardware.xla.GraphPrecision": "",
    "lit_runner.hardware.xla_processes.XLAProcessStrategy": "",
}
"""The public members of a class, by the first class that has them. A class that is listed here is public too."""
NEVER_BUILT_BY_USERS = ("Batch", "Example", "Chosen", "Model", "Stopped", "DivergedError")
"""The constructors of all other public classes are public."""
_WIDEST_CALL = 88


@dataclass(frozen=True)
class Entry:
    """What the reference says of a class, a function or an attribute.

    Attributes:
        call: How it is called, if it is.
        options: For a class whose arguments are options of the command line, their section, such as "model".
    """

    name: str
    call: str | None
    paragraphs: list[str]
    arguments: dict[str, str]
    members: list["Entry"]
    options: str | None = None


def public_paths() -> list[str]:
    """Return the dotted name of each public class and function."""
    exported = [f"{package}.{name}" for package in PACKAGES for name in importlib.import_module(package).__all__]
    return list(dict.fromkeys([*exported, *MEMBERS]))


def _call(name: str, function: Any) -> str:
    """Return a function's name and parameters, without annotations, since those name internal types."""
    signature = inspect.signature(function)
    parameters = []
    for parameter in signature.parameters.values():
        if parameter.name in ("self", "cls"):
            continue
        default = parameter.default
        if inspect.isclass(default) and default is not parameter.empty:
            default = _Name(default.__name__)
        elif repr(default) == "<factory>":  # A dataclass makes this default anew for each instance.
            default = _Name("...")
        parameters.append(parameter.replace(annotation=parameter.empty, default=default))
    call = f"{name}{inspect.Signature(parameters)}"
    if len(call) <= _WIDEST_CALL:
        return call
    return "\n".join([f"{name}(", *(f"    {parameter}," for parameter in parameters), ")"])


class _Name(str):
    """A text that a signature shows without quotes."""

    def __repr__(self) -> str:
        return str(self)


def _function_entry(name: str, function: Any) -> Entry:
    call = _call(name.rpartition(".")[2], function)
    return Entry(name, call, docstrings.paragraphs(function), docstrings.arguments(function), members=[])


def _member_entry(cls: type, name: str) -> Entry:
    member = getattr(cls, name, None)
    if callable(member) and not inspect.isclass(member):
        entry = _function_entry(name, member)
    else:
        our_classes = [base for base in cls.__mro__ if base.__module__.startswith(PACKAGES)]
        described = ChainMap(*map(docstrings.attributes, our_classes)).get(name)
        if described is None and hasattr(member, "__get__"):
            described = " ".join(docstrings.paragraphs(member))
        entry = Entry(name, None, [described] if described else [], arguments={}, members=[])
    if not entry.paragraphs:
        raise ValueError(f"{cls.__name__}.{name} is public, and has no description.")
    return entry


def _option_section(cls: type) -> str | None:
    for section, base in (("model", "lit_models.TextModule"), ("data", "datamodules.TextDataModule")):
        if issubclass(cls, pkgutil.resolve_name(base)):
            return section
    return None


def _class_entry(path: str, cls: type) -> Entry:
    section = _option_section(cls)
    constructor = cls.__init__  # type: ignore[misc]
    shows_call = section is None and cls.__name__ not in NEVER_BUILT_BY_USERS and inspect.isfunction(constructor)
    arguments = docstrings.attributes(cls) if is_dataclass(cls) else {}
    arguments |= docstrings.arguments(cls) | docstrings.arguments(constructor)
    members = MEMBERS.get(path, "").split()
    return Entry(
        name=path,
        call=_call(cls.__name__, constructor) if shows_call else None,
        paragraphs=docstrings.paragraphs(cls),
        arguments=arguments if shows_call else {},
        members=[_member_entry(cls, name) for name in members if not (shows_call and name in arguments)],
        options=section,
    )


def public_objects() -> dict[str, list[Entry]]:
    """Return the entries of each package. What it exports comes first."""
    entries: dict[str, list[Entry]] = {package: [] for package in PACKAGES}
    for path in sorted(public_paths(), key=lambda path: (path.count(".") > 1, path.lower())):
        value = pkgutil.resolve_name(path)
        entry = _class_entry(path, value) if inspect.isclass(value) else _function_entry(path, value)
        entries[path.partition(".")[0]].append(entry)
    return entries
