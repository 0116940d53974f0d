"""Writes the generated pages into the folder that is given, or else into `docs/reference/`."""

import sys
from pathlib import Path

from docs.generate.pages import REFERENCE, generated_pages

folder = Path(sys.argv[1]) if len(sys.argv) > 1 else REFERENCE
for name, text in generated_pages().items():
    (folder / name).write_text(text, encoding="utf-8")
