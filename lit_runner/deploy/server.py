"""SageMaker's `GET /ping` and `POST /invocations` around the exported handlers, and an operator's routes."""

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

from lit_runner.deploy import inference
from lit_runner.deploy.batcher import Batcher
from lit_runner.deploy.inference import Predictor, RequestError
from lit_runner.deploy.monitoring import Metrics
from lit_runner.deploy.openapi import description

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 6 * 2**20  # SageMaker's limit.
_BODY_SECONDS = 30
_CLIENT_HAS_LEFT = 499  # As nginx counts such a request.
_NO_KEY = "The API key is missing or wrong. Send it as Authorization: Bearer KEY."
_HEADERS_OF_STATUS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


@dataclass
class Limits:
    """The options of the same names of `serve`."""

    batch_size: int = 32
    max_inputs: int = 256
    max_pending: int = 128


def _failure(status: int, message: str) -> Response:
    return JSONResponse({"error": message}, status, _HEADERS_OF_STATUS.get(status))


async def _body(request: Request) -> bytearray:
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
    def __init__(self, predictor: Predictor, limits: Limits, api_key: str | None) -> None:
        self._predictor, self._limits, self._api_key = predictor, limits, api_key
        self._metrics = Metrics()
        self._batcher = Batcher(predictor, limits.batch_size, self._metrics)
        self._pending = 0

    def _has_key(self, request: Request) -> bool:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        given = token if scheme.lower() == "bearer" else request.headers.get("x-api-key", "")
        return self._api_key is None or secrets.compare_digest(given.encode("latin-1"), self._api_key.encode())

    async def metrics(self, request: Request) -> Response:
        if not self._has_key(request):
            return _failure(401, _NO_KEY)
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(self._metrics.registry), headers={"Content-Type": content_type})

    async def describe(self, request: Request) -> Response:
        """It names the model's labels, so it needs the key too."""
        if not self._has_key(request):
            return _failure(401, _NO_KEY)
        return JSONResponse(description(self._predictor, self._limits.max_inputs, self._api_key is not None))

    async def invoke(self, request: Request) -> Response:
        with self._metrics.latency.time():
            response = await self._invoke(request)
        self._metrics.requests.labels(response.status_code).inc()
        return response

    async def _invoke(self, request: Request) -> Response:
        if not self._has_key(request):
            return _failure(401, _NO_KEY)
        # Counted before the body is read, which bounds the memory too.
        if self._pending >= self._limits.max_pending:
            return _failure(503, "Too many requests are waiting. Try again shortly.")
        self._pending += 1
        try:
            return await self._answer(request)
        except RequestError as error:
            return _failure(error.status_code, error.message)
        except asyncio.CancelledError:  # uvicorn's time to finish is up. It would answer 500, in plain text.
            return _failure(503, "The server is shutting down. Try again shortly.")
        except Exception as error:
            log.warning("A request failed: %s: %s", type(error).__name__, error)
            return _failure(500, "The model failed on this request. The server's log has the cause.")
        finally:
            self._pending -= 1

    async def _unless_client_leaves(self, request: Request, asked: inference.Request) -> list[inference.Result]:
        """Wait for the results. The texts of a client that has given up leave the queue."""
        results = self._batcher.submit(asked)
        leaving = asyncio.ensure_future(request.receive())  # After the body, the only message is the disconnect.
        try:
            either: list[asyncio.Future[Any]] = [results, leaving]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if not results.done():
                raise RequestError("The client has closed the connection.", _CLIENT_HAS_LEFT)
            return results.result()
        finally:
            results.cancel()
            leaving.cancel()

    async def _answer(self, request: Request) -> Response:
        accept = request.headers.get("accept")
        inference.require_json(accept)
        asked = inference.input_fn(await _body(request), request.headers.get("content-type"))
        if len(asked.texts) > self._limits.max_inputs:
            raise RequestError(
                f"{len(asked.texts):,} inputs are too many. Send at most {self._limits.max_inputs}.", 413
            )
        self._predictor.check(asked)
        results = await self._unless_client_leaves(request, asked)
        cut = ",".join(str(index) for index, result in enumerate(results) if result.truncated)
        self._metrics.truncated.inc(sum(result.truncated for result in results))
        body = inference.output_fn(self._predictor.respond(asked, results), accept)
        return Response(body, headers={"X-Truncated-Inputs": cut} if cut else None, media_type="application/json")


def build_app(predictor: Predictor, limits: Limits, api_key: str | None = None) -> FastAPI:
    """The ASGI application."""

    async def ping(request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def no_route(request: Request, error: Exception) -> Response:
        return _failure(
            getattr(error, "status_code", 404),
            "The routes are GET /ping and POST /invocations, and GET /metrics and /openapi.json.",
        )

    app = FastAPI(openapi_url=None, exception_handlers={HTTPException: no_route})
    app.add_route("/ping", ping, ["GET"])
    endpoint = _Endpoint(predictor, limits, api_key)
    app.add_route("/invocations", endpoint.invoke, ["POST"])
    app.add_route("/metrics", endpoint.metrics, ["GET"])
    app.add_route("/openapi.json", endpoint.describe, ["GET"])
    return app
