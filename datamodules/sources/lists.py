"""A list in a cell, also as pandas and NumPy print one into a CSV file."""

import ast
import re
import warnings
from typing import Any

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ITEM = rf"{_QUOTED}|-?\d+(?:\.\d*)?"
_FLAT = re.compile(rf"\s*[\[{{(]\s*(?:(?>{_ITEM})\s*,?\s*)*+[\]}})]\s*")


def as_list(cell: Any) -> list[Any] | None:
    """None where the cell is no list, and spells none."""
    if not isinstance(cell, str):
        return cell if isinstance(cell, list) else None
    # NumPy prints no commas, and Python would join its strings into one.
    is_flat = _FLAT.fullmatch(cell)
    if not is_flat and not re.match(r"\s*\[\s*[\[{(]", cell):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):  # Of escapes that only JSON has.
            value = ast.literal_eval(f"[{','.join(re.findall(_ITEM, cell))}]" if is_flat else cell.strip())
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return None
    return value if isinstance(value, list) else None
