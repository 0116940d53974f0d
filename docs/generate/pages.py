"""Fills each template in `templates/` with what the code says."""

import pkgutil
import re
from pathlib import Path

import jinja2

from docs.generate import docstrings, options, public_names
from lit_runner.command_list import COMMANDS, examples_of

REFERENCE = Path(__file__).parents[1] / "reference"
_TEMPLATES = Path(__file__).with_name("templates")
_HEADER = "<!-- make reference writes this page from the code and from docs/generate/templates/. Edit those. -->\n\n"

_CODE = re.compile(r"(`[^`]*`)")
_FLAG = re.compile(r"--[a-z]\w*(?:\.\w+)*")
_MARKUP = re.compile(r"[*<|$]")


def as_markdown(text: str) -> str:
    """Return a help text or a docstring as Markdown. Flags become code, and no other character gains a meaning."""
    pieces = []
    for piece in _CODE.split(text):
        if not _CODE.fullmatch(piece):
            piece = _MARKUP.sub(r"\\\g<0>", piece)
            piece = _FLAG.sub(r"`\g<0>`", piece)
        pieces.append(piece)
    return "".join(pieces)


def generated_pages() -> dict[str, str]:
    """Return the text of each generated page, by its file name."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["markdown"] = as_markdown
    environment.filters["thousands"] = "{:,}".format
    context = {
        "commands": COMMANDS,
        "examples_of": examples_of,
        "listing": options.Listing(),
        "public_objects": public_names.public_objects(),
        "fields": docstrings.described_fields,
        "constants": docstrings.described_constants,
        "value": pkgutil.resolve_name,
    }
    pages = {}
    for template in sorted(_TEMPLATES.glob("*.md.jinja")):
        text = environment.get_template(template.name).render(context)
        pages[template.stem] = _HEADER + text.rstrip() + "\n"
    return pages
