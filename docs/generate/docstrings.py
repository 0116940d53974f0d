"""Reads descriptions from docstrings."""

import importlib
import inspect
import pkgutil
from typing import Any

import docstring_parser
from docstring_parser.attrdoc import AttributeDocstrings


def one_line(text: str | None) -> str:
    """Return a text without its line breaks."""
    return " ".join((text or "").split())


def parsed(value: Any) -> docstring_parser.Docstring:
    """Return the parts of a class's or a function's docstring."""
    return docstring_parser.parse(inspect.getdoc(value) or "", docstring_parser.DocstringStyle.GOOGLE)


def paragraphs(value: Any) -> list[str]:
    """Return the paragraphs of a docstring that come before its sections, and then what it says of its result."""
    docstring = parsed(value)
    found = [paragraph.strip() for paragraph in (docstring.description or "").split("\n\n") if paragraph.strip()]
    if docstring.returns is not None:
        found.append(f"Result: {one_line(docstring.returns.description)}")
    return found


def arguments(value: Any) -> dict[str, str]:
    """Return what a docstring's `Args:` section says of each name."""
    listed = [param for param in parsed(value).params if param.args[0] == "param"]
    return {param.arg_name: one_line(param.description) for param in listed}


def _strings_under_assignments(value: Any) -> dict[str, str]:
    found = AttributeDocstrings().get_attr_docs(value)
    return {name: one_line(text) for name, (text, _, _) in found.items()}


def attributes(cls: type) -> dict[str, str]:
    """Return the description of each attribute: from the `Attributes:` section, or from the string under it."""
    listed = [param for param in parsed(cls).params if param.args[0] == "attribute"]
    return {param.arg_name: one_line(param.description) for param in listed} | _strings_under_assignments(cls)


def described_fields(path: str) -> dict[str, str]:
    """Return the description of every field of a dataclass or a `TypedDict`."""
    cls = pkgutil.resolve_name(path)
    described = attributes(cls)
    missing = [name for name in cls.__annotations__ if name not in described]
    if missing:
        raise ValueError(f"The docstring of {path} does not describe {', '.join(missing)}.")
    return described


def described_constants(module_name: str) -> dict[str, str]:
    """Return the description of each public text constant of a module that has one, by the constant's value."""
    module = importlib.import_module(module_name)
    described = {}
    for name, text in _strings_under_assignments(module).items():
        value = getattr(module, name)
        if isinstance(value, str) and not name.startswith("_"):
            described[value] = text
    return described
