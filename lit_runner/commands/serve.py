"""`serve`: answer HTTP requests with a model folder."""

import ipaddress
import logging
import os
import socket
from contextlib import suppress

import uvicorn

from lit_runner import console
from lit_runner.commands.parser import CommandParser, import_own_module
from lit_runner.deploy.folders import model_folder, open_folder
from lit_runner.deploy.server import Limits, build_app
from lit_runner.errors import UsageError

log = logging.getLogger(__name__)

_KEY_VARIABLE = "LIT_TEXT_API_KEY"
_SECONDS_TO_FINISH = 25  # SageMaker kills after 30.


def _cannot_listen(host: str, port: int, error: OSError) -> UsageError:
    return UsageError(f"Cannot listen on {host} port {port}: {error.strerror}. Check --host and --port.")


def _bound_socket(host: str, port: int) -> socket.socket:
    """Taken before the model loads, so that a busy port is known at once. Nothing listens yet."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        bound = socket.socket(family, kind, protocol)
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        bound.bind(address)
    except OSError as error:
        raise _cannot_listen(host, port, error) from None
    return bound


def run(command: str, args: list[str]) -> None:
    parser = CommandParser(command, "Answer GET /ping and POST /invocations. No code in the folder is run.")
    parser.add_argument("folder", help="An exported model folder, or a run folder.")
    parser.add_argument("--host", default="127.0.0.1", help="The address to listen on. 0.0.0.0 is every network.")
    parser.add_argument("--port", type=int, default=8080, help="0 takes a free one.")
    parser.add_argument("--api_key", default=None, help=f"Required of every invocation. By default ${_KEY_VARIABLE}.")
    parser.add_argument(
        "--batch_size", type=int, default=Limits.batch_size, help="The most texts of waiting requests to join."
    )
    parser.add_argument("--max_inputs", type=int, default=Limits.max_inputs, help="The most texts in one request.")
    parser.add_argument(
        "--max_pending", type=int, default=Limits.max_pending, help="Requests past this many get a 503."
    )
    parser.add_argument("--module", default=None, help="The Python module of a handler of your own, to import first.")
    options = parser.parse_args(args)
    import_own_module(options.module)
    limits = Limits(options.batch_size, options.max_inputs, options.max_pending)
    if min(vars(limits).values()) < 1 or not 0 <= options.port < 2**16:
        raise UsageError("--batch_size, --max_inputs and --max_pending must be at least 1, and --port from 0 to 65535.")
    api_key = os.environ.get(_KEY_VARIABLE) if options.api_key is None else options.api_key
    if api_key is not None and not api_key.strip():
        raise UsageError(f"The API key is empty. Give one, or leave out --api_key and unset {_KEY_VARIABLE}.")
    folder = model_folder(options.folder)
    if any(folder.glob("*.safetensors")):  # An engine's folder starts without these libraries.
        with suppress(ImportError):  # Loading will say which is missing.
            console.quieten_libraries()
    with _bound_socket(options.host, options.port) as bound:
        app = build_app(open_folder(folder), limits, api_key)
        host, port = bound.getsockname()[:2]
        if api_key is None and not ipaddress.ip_address(host).is_loopback:
            log.warning("Anyone who can reach %s may use the model. Consider --api_key.", host)
        config = uvicorn.Config(app, log_level="warning", lifespan="off", timeout_graceful_shutdown=_SECONDS_TO_FINISH)
        try:
            bound.listen(config.backlog)
        except OSError as error:  # Two servers may bind one port while their models load. Only one gets to listen.
            raise _cannot_listen(host, port, error) from None
        console.say(f"Serving {folder} on http://{f'[{host}]' if ':' in host else host}:{port}")
        # Once it has answered what it had accepted, uvicorn raises the signal that stopped it.
        with suppress(SystemExit, KeyboardInterrupt):
            uvicorn.Server(config).run([bound])
