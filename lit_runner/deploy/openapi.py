"""The OpenAPI description of one model's endpoint."""

from typing import Any

from datamodules.encoding.template import Template
from lit_models.handlers.base import NUMBER, TEXT, list_of, object_of
from lit_runner.deploy.inference import Predictor

_FAILURES = {
    "400": "Broken JSON, or a wrong shape.",
    "406": "The client does not accept JSON.",
    "408": "The body was too slow.",
    "413": "The request is too large.",
    "415": "The body is not JSON.",
    "500": "The model failed on this request.",
    "503": "Too many requests are waiting.",
}


def _json(description: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _input(settings: dict[str, Any]) -> dict[str, Any]:
    if template := settings.get("input_template"):
        fields = Template(template).fields
        by_name = object_of({name: {"anyOf": [TEXT, list_of(TEXT)]} for name in fields})
        return {"anyOf": [by_name, TEXT]} if len(fields) == 1 else by_name
    return object_of({"text": TEXT, "text_pair": TEXT}) if settings.get("pairs") else TEXT


def _request(predictor: Predictor, max_inputs: int) -> dict[str, Any]:
    one = _input(predictor.settings)
    several = list_of(one) | {"minItems": 1, "maxItems": max_inputs}
    optional = {"confidence": {"type": "boolean"}} if predictor.generates else {}
    bare = [several, *[TEXT] * (TEXT in (one, *one.get("anyOf", ())))]
    return {"anyOf": [object_of({"inputs": {"anyOf": [one, several]}}, optional), *bare]}


def _response(predictor: Predictor) -> dict[str, Any]:
    """Any JSON, for a handler with a `respond` of its own and no `schema`."""
    nearest = next(each for each in type(predictor.handler).__mro__ if vars(each).keys() & {"respond", "schema"})
    schema = predictor.handler.schema() if "schema" in vars(nearest) else {}
    if predictor.generates and "properties" in schema:
        schema["properties"]["confidence"] = list_of({"anyOf": [NUMBER, {"type": "null"}]})
    return schema


def description(predictor: Predictor, max_inputs: int, has_key: bool) -> dict[str, Any]:
    """In OpenAPI 3.1."""
    error = object_of({"error": TEXT})
    refused = {"401": _json("A missing or wrong key.", error)} if has_key else {}
    failures = {status: _json(cause, error) for status, cause in _FAILURES.items()} | refused
    invoke = {
        "operationId": "invoke",
        "requestBody": _json("One input or several.", _request(predictor, max_inputs)) | {"required": True},
        "responses": {"200": _json("An entry for each input.", _response(predictor))} | failures,
    }
    ping = {"operationId": "ping", "security": [], "responses": {"200": _json("Ready.", object_of({"status": TEXT}))}}
    metrics = {"200": {"description": "For Prometheus.", "content": {"text/plain": {"schema": TEXT}}}} | refused
    keys = {
        "bearer": {"type": "http", "scheme": "bearer"},
        "key": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": f"lit-text: {predictor.settings['task']}", "version": "1"},
        "paths": {
            "/invocations": {"post": invoke},
            "/ping": {"get": ping},
            "/metrics": {"get": {"operationId": "metrics", "responses": metrics}},
        },
    } | ({"components": {"securitySchemes": keys}, "security": [{name: []} for name in keys]} if has_key else {})
