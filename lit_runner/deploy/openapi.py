"""The OpenAPI description of one model's endpoint."""

from typing import Any

from datamodules.encoding.template import Template
from lit_models.handlers.parts import settings_of_part
from lit_models.handlers.predictor import Predictor
from lit_models.handlers.schemas import NUMBER, TEXT, list_of, object_of
from lit_models.handlers.settings import ServingSettings

_FAILURES = {
    "400": "Broken JSON, or a wrong shape.",
    "406": "The client does not accept JSON.",
    "408": "The body was too slow.",
    "413": "The request is too large.",
    "415": "The body is not JSON.",
    "500": "The model failed on this request.",
    "503": "Too many requests are waiting.",
}
_ERROR = object_of({"error": TEXT})
_SECURITY_SCHEMES = {
    "bearer": {"type": "http", "scheme": "bearer"},
    "key": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
}


def _json_body(description: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _input_schema(settings: ServingSettings) -> dict[str, Any]:
    """Return the schema of one input: a text, a pair of texts, or the fields of a template."""
    if settings.get("input_template"):
        fields = Template(settings["input_template"]).fields
        fields_by_name = object_of({name: {"anyOf": [TEXT, list_of(TEXT)]} for name in fields})
        return {"anyOf": [fields_by_name, TEXT]} if len(fields) == 1 else fields_by_name
    if settings.get("pairs"):
        return object_of(dict.fromkeys(settings.get("pair_fields", ["text", "text_pair"]), TEXT))
    return TEXT


def _request_for_part(settings: ServingSettings, part: str, max_inputs: int) -> dict[str, Any]:
    one_input = _input_schema(settings_of_part(settings, part))
    several_inputs = list_of(one_input) | {"minItems": 1, "maxItems": max_inputs}
    required = {"inputs": {"anyOf": [one_input, several_inputs]}, "part": {"const": part}}
    return object_of(required, {"confidence": {"type": "boolean"}})


def _request_schema(predictor: Predictor, max_inputs: int) -> dict[str, Any]:
    """Return the schema of a request: an object with "inputs", a bare list of inputs, or a bare text."""
    parts = predictor.settings.get("parts", {})
    if len(parts) > 1:
        return {"anyOf": [_request_for_part(predictor.settings, part, max_inputs) for part in parts]}
    one_input = _input_schema(settings_of_part(predictor.settings, None))
    several_inputs = list_of(one_input) | {"minItems": 1, "maxItems": max_inputs}
    required = {"inputs": {"anyOf": [one_input, several_inputs]}}
    optional = {"confidence": {"type": "boolean"}} if predictor.generates else {}
    if predictor.handler.explains:
        optional["explain"] = {"type": "boolean"}
    forms = [object_of(required, optional), several_inputs]
    if one_input == TEXT or TEXT in one_input.get("anyOf", ()):
        forms.append(TEXT)
    return {"anyOf": forms}


def _schema_describes_responses(handler_class: type) -> bool:
    """Return whether a handler's `schema` is defined no further up its bases than its `respond`."""
    for cls in handler_class.__mro__:
        if "schema" in vars(cls):
            return True
        if "respond" in vars(cls):
            break
    return False


def _response_schema(predictor: Predictor) -> dict[str, Any]:
    """Return the schema of a response. It allows any JSON for a handler that overrides `respond` and not `schema`."""
    if not _schema_describes_responses(type(predictor.handler)):
        return {}
    schema = predictor.handler.schema()
    if predictor.generates and "properties" in schema:
        schema["properties"]["confidence"] = list_of({"anyOf": [NUMBER, {"type": "null"}]})
    return schema


def description(predictor: Predictor, max_inputs: int, has_key: bool) -> dict[str, Any]:
    """Return the description of a model's endpoint, in OpenAPI 3.1."""
    request_body = _json_body("One input or several.", _request_schema(predictor, max_inputs))
    request_body["required"] = True
    invoke_responses = {"200": _json_body("An entry for each input.", _response_schema(predictor))}
    for status, cause in _FAILURES.items():
        invoke_responses[status] = _json_body(cause, _ERROR)
    ping_responses = {"200": _json_body("Ready.", object_of({"status": TEXT}))}
    metrics_responses: dict[str, Any] = {
        "200": {"description": "For Prometheus.", "content": {"text/plain": {"schema": TEXT}}}
    }
    document: dict[str, Any] = {
        "openapi": "3.1.0",
        "info": {"title": f"lit-text: {predictor.settings['task']}", "version": "1"},
        "paths": {
            "/invocations": {
                "post": {"operationId": "invoke", "requestBody": request_body, "responses": invoke_responses}
            },
            "/ping": {"get": {"operationId": "ping", "security": [], "responses": ping_responses}},
            "/metrics": {"get": {"operationId": "metrics", "responses": metrics_responses}},
        },
    }
    if has_key:
        unauthorised = _json_body("A missing or wrong key.", _ERROR)
        invoke_responses["401"] = unauthorised
        metrics_responses["401"] = unauthorised
        document["components"] = {"securitySchemes": _SECURITY_SCHEMES}
        document["security"] = [{name: []} for name in _SECURITY_SCHEMES]
    return document
