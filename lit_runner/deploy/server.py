"""The HTTP application: SageMaker's `GET /ping` and `POST /invocations`, and routes for metrics and OpenAPI."""

import asyncio
import logging
import secrets
from dataclasses import dataclass
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client.exposition import choose_encoder
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from lit_models.handlers import Result, endpoint, requests
from lit_models.handlers.predictor import Predictor
from lit_models.handlers.requests import RequestError
from lit_runner.deploy.batcher import Batcher
from lit_runner.deploy.monitoring import Metrics
from lit_runner.deploy.openapi import description

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 6 * 2**20  # SageMaker's limit.
_BODY_SECONDS = 30
_CLIENT_HAS_LEFT = 499  # This is the status under which nginx counts such a request.
_NO_KEY = "The API key is missing or wrong. Send it as Authorization: Bearer KEY."
_HEADERS_OF_STATUS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


@dataclass
class Limits:
    """The limits of a server. `serve` has an option of the same name for each."""

    batch_size: int = 32
    max_inputs: int = 256
    max_pending: int = 128


def _error_response(status: int, message: str) -> Response:
    return JSONResponse({"error": message}, status, _HEADERS_OF_STATUS.get(status))


async def _read_body(request: Request) -> bytearray:
    body = bytearray()
    try:
        # A client that stalls must not keep its place for ever.
        async with asyncio.timeout(_BODY_SECONDS):
            async for part in request.stream():
                body += part
                if len(body) > MAX_BODY_BYTES:
                    raise RequestError(f"The body is over {MAX_BODY_BYTES:,} bytes. Split the request.", 413)
    except (TimeoutError, ClientDisconnect):
        raise RequestError(f"The body did not arrive within {_BODY_SECONDS} seconds.", 408) from None
    return body


class _Endpoint:
    """The routes that need the model, or the API key."""

    def __init__(self, predictor: Predictor, limits: Limits, api_key: str | None) -> None:
        self._predictor = predictor
        self._limits = limits
        self._api_key = api_key
        self._metrics = Metrics()
        self._batcher = Batcher(predictor, limits.batch_size, self._metrics)
        self._pending = 0

    def _is_authorised(self, request: Request) -> bool:
        if self._api_key is None:
            return True
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        sent_key = token if scheme.lower() == "bearer" else request.headers.get("x-api-key", "")
        # Starlette has decoded the header as Latin-1, so this gives back the bytes that were sent.
        return secrets.compare_digest(sent_key.encode("latin-1"), self._api_key.encode())

    async def metrics(self, request: Request) -> Response:
        if not self._is_authorised(request):
            return _error_response(401, _NO_KEY)
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(self._metrics.registry), headers={"Content-Type": content_type})

    async def describe(self, request: Request) -> Response:
        """Answer with the OpenAPI description. It names the model's labels, so it needs the key too."""
        if not self._is_authorised(request):
            return _error_response(401, _NO_KEY)
        has_key = self._api_key is not None
        return JSONResponse(description(self._predictor, max_inputs=self._limits.max_inputs, has_key=has_key))

    async def invoke(self, request: Request) -> Response:
        with self._metrics.latency.time():
            response = await self._invoke(request)
        self._metrics.requests.labels(response.status_code).inc()
        return response

    async def _invoke(self, request: Request) -> Response:
        if not self._is_authorised(request):
            return _error_response(401, _NO_KEY)
        # A request is counted before its body is read, which bounds the memory too.
        if self._pending >= self._limits.max_pending:
            return _error_response(503, "Too many requests are waiting. Try again shortly.")
        self._pending += 1
        try:
            return await self._answer(request)
        except RequestError as error:
            return _error_response(error.status_code, error.message)
        except asyncio.CancelledError:  # uvicorn's time to finish is up. It would answer 500, in plain text.
            return _error_response(503, "The server is shutting down. Try again shortly.")
        except Exception as error:
            log.warning("A request failed: %s: %s", type(error).__name__, error)
            return _error_response(500, "The model failed on this request. The server's log has the cause.")
        finally:
            self._pending -= 1

    async def _predict(self, request: Request, model_request: requests.Request) -> list[Result]:
        """Queue the texts, and wait for their results. If the client gives up first, its texts leave the queue."""
        results = self._batcher.submit(model_request)
        disconnect = asyncio.ensure_future(request.receive())  # After the body, the only message is the disconnect.
        try:
            futures: list[asyncio.Future[Any]] = [results, disconnect]
            await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
            if not results.done():
                raise RequestError("The client has closed the connection.", _CLIENT_HAS_LEFT)
            return results.result()
        finally:
            results.cancel()
            disconnect.cancel()

    async def _answer(self, request: Request) -> Response:
        accept = request.headers.get("accept")
        requests.require_json(accept)
        request_body = await _read_body(request)
        model_request = endpoint.input_fn(request_body, request.headers.get("content-type"))
        input_count = len(model_request.texts)
        if input_count > self._limits.max_inputs:
            raise RequestError(f"{input_count:,} inputs are too many. Send at most {self._limits.max_inputs}.", 413)
        self._predictor.check(model_request)

        results = await self._predict(request, model_request)

        truncated = [str(index) for index, result in enumerate(results) if result.truncated]
        unfinished = [str(index) for index, result in enumerate(results) if result.unfinished]
        self._metrics.truncated.inc(len(truncated))
        indices_by_header = {"X-Truncated-Inputs": truncated, "X-Unfinished-Outputs": unfinished}
        headers = {name: ",".join(indices) for name, indices in indices_by_header.items() if indices}
        response_body = endpoint.output_fn(self._predictor.respond(model_request, results), accept)
        return Response(response_body, headers=headers, media_type="application/json")


async def _ping(request: Request) -> Response:
    return JSONResponse({"status": "ok"})


async def _no_such_route(request: Request, error: Exception) -> Response:
    status = getattr(error, "status_code", 404)
    return _error_response(
        status, "The routes are GET /ping and POST /invocations, and GET /metrics and /openapi.json."
    )


def build_app(predictor: Predictor, limits: Limits, api_key: str | None = None) -> FastAPI:
    """Return the ASGI application that serves a model."""
    endpoint = _Endpoint(predictor, limits, api_key)
    app = FastAPI(openapi_url=None, exception_handlers={HTTPException: _no_such_route})
    app.add_route("/ping", _ping, methods=["GET"])
    app.add_route("/invocations", endpoint.invoke, methods=["POST"])
    app.add_route("/metrics", endpoint.metrics, methods=["GET"])
    app.add_route("/openapi.json", endpoint.describe, methods=["GET"])
    return app
