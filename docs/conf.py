"""Sphinx's settings. The pages are plain Markdown, so that they also read well in the repository."""

import re
import tomllib
from pathlib import Path

from sphinx.application import Sphinx

_ROOT = Path(__file__).parents[1]
_PAGE_IN_A_LIST = re.compile(r"^- \[.*?\]\((.*?)\.md\)", re.MULTILINE)

project = "lit-text"
release = tomllib.loads((_ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["version"]
extensions = ["myst_parser", "sphinx_copybutton"]
exclude_patterns = ["generate"]
nitpicky = True
smartquotes = False  # They would turn the two dashes of a flag into one.
highlight_language = "text"
myst_heading_anchors = 4

html_theme = "furo"
html_title = f"lit-text {release}"
html_static_path = ["_static"]
html_css_files = ["site.css"]
html_copy_source = False
html_show_copyright = False
html_use_index = False


def _navigation(index_page: str) -> str:
    """Return the site's menu. Each section of the first page is a part of it, with the pages that are listed there."""
    parts = []
    for section in index_page.split("\n## ")[1:]:
        title = section.partition("\n")[0]
        pages = _PAGE_IN_A_LIST.findall(section)
        if pages:
            parts.append("\n".join(["```{toctree}", ":hidden:", f":caption: {title}", *pages, "```"]))
    return "\n\n".join(parts)


def _complete_page(app: Sphinx, page: str, source: list[str]) -> None:
    """Add what only the site needs: its menu, and its copy of the changelog."""
    if page == "index":
        source[0] += "\n" + _navigation(source[0])
    if page == "changelog":
        changelog = _ROOT / "CHANGELOG.md"
        app.env.note_dependency(changelog)
        source[0] = changelog.read_text(encoding="utf-8").replace("](docs/", "](")


def setup(app: Sphinx) -> None:
    """Register the step that completes pages."""
    app.connect("source-read", _complete_page)
