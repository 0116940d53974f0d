"""Pieces of JSON schemas, for the OpenAPI description of an endpoint."""

from typing import Any

Schema = dict[str, Any]

TEXT: Schema = {"type": "string"}
NUMBER: Schema = {"type": "number"}
INTEGER: Schema = {"type": "integer"}
TRUNCATED: Schema = {"truncated": {"const": True}}
"""The optional field that marks an input that was cut."""


def list_of(items: Schema) -> Schema:
    """Return the schema of a list."""
    return {"type": "array", "items": items}


def object_of(required: Schema, optional: Schema | None = None) -> Schema:
    """Return the schema of an object that has these fields and no others."""
    properties = required | (optional or {})
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


_WORD = object_of({"text": TEXT, "start": INTEGER, "end": INTEGER, "weight": NUMBER}, {"field": TEXT, "label": TEXT})
EVIDENCE: Schema = {"evidence": list_of(_WORD)}
"""The optional field that a request with "explain" gets."""
