"""`serve`: answer HTTP requests with a model folder."""

import ipaddress
import logging
import os
import socket
from contextlib import suppress

import uvicorn
from jsonargparse import Namespace

from lit_runner import console
from lit_runner.commands.parser import CommandParser, import_own_module
from lit_runner.deploy.folders import model_folder, open_folder
from lit_runner.deploy.server import Limits, build_app
from lit_runner.errors import UsageError

log = logging.getLogger(__name__)

_KEY_VARIABLE = "LIT_TEXT_API_KEY"
_SHUTDOWN_SECONDS = 25  # SageMaker kills a container 30 seconds after it has asked it to stop.


def _cannot_listen_error(host: str, port: int, error: OSError) -> UsageError:
    return UsageError(f"Cannot listen on {host} port {port}: {error.strerror}. Check --host and --port.")


def _bind_socket(host: str, port: int) -> socket.socket:
    """Take the port without listening on it yet, so that a busy port is reported before the model loads."""
    try:
        family, socket_type, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        server_socket = socket.socket(family, socket_type, protocol)
        server_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        server_socket.bind(address)
    except OSError as error:
        raise _cannot_listen_error(host, port, error) from None
    return server_socket


def _parse_options(command: str, args: list[str]) -> Namespace:
    parser = CommandParser(command, "Answer GET /ping and POST /invocations. No code in the folder is run.")
    parser.add_argument("folder", help="The model to serve: a model folder, or a run folder that has one.")
    parser.add_argument(
        "--host",
        default="127.0.0.1",
        help="The address to listen on. The default lets only this machine connect, and `0.0.0.0` lets any.",
    )
    parser.add_argument("--port", type=int, default=8080, help="The port to listen on. 0 takes any free port.")
    parser.add_argument(
        "--api_key",
        default=None,
        help="Answer only the requests that send this key. `/ping` needs none. By default the key is the "
        f"variable `{_KEY_VARIABLE}`, and if that is not set, no key is needed.",
    )
    parser.add_argument(
        "--batch_size",
        type=int,
        default=Limits.batch_size,
        help="Join the requests that are waiting into batches of at most this many texts.",
    )
    parser.add_argument(
        "--max_inputs",
        type=int,
        default=Limits.max_inputs,
        help="Refuse a request that has more than this many texts, with status 413.",
    )
    parser.add_argument(
        "--max_pending",
        type=int,
        default=Limits.max_pending,
        help="Refuse further requests, with status 503, while this many are waiting for their answers.",
    )
    parser.add_argument(
        "--module",
        default=None,
        help="The name of a Python module to import first. It is needed only for a model whose handler you "
        "have written yourself.",
    )
    options = parser.parse_args(args)
    smallest_limit = min(options.batch_size, options.max_inputs, options.max_pending)
    if smallest_limit < 1 or not 0 <= options.port <= 65535:
        raise UsageError("--batch_size, --max_inputs and --max_pending must be at least 1, and --port from 0 to 65535.")
    return options


def _api_key(given: str | None) -> str | None:
    """Return the key that `--api_key` gives, or else the environment's, if there is one."""
    api_key = os.environ.get(_KEY_VARIABLE) if given is None else given
    if api_key is not None and not api_key.strip():
        raise UsageError(f"The API key is empty. Give one, or leave out --api_key and unset {_KEY_VARIABLE}.")
    return api_key


def _http_url(host: str, port: int) -> str:
    is_ipv6 = ":" in host
    return f"http://[{host}]:{port}" if is_ipv6 else f"http://{host}:{port}"


def run(command: str, args: list[str]) -> None:
    options = _parse_options(command, args)
    import_own_module(options.module)
    limits = Limits(batch_size=options.batch_size, max_inputs=options.max_inputs, max_pending=options.max_pending)
    api_key = _api_key(options.api_key)
    folder = model_folder(options.folder)
    needs_torch = any(folder.glob("*.safetensors"))  # ONNX and CTranslate2 folders need no torch.
    if needs_torch:
        with suppress(ImportError):  # Loading the model will say which library is missing.
            console.quieten_libraries()

    with _bind_socket(options.host, options.port) as server_socket:
        app = build_app(open_folder(folder), limits, api_key)
        host, port = server_socket.getsockname()[:2]
        if api_key is None and not ipaddress.ip_address(host).is_loopback:
            log.warning("Anyone who can reach %s may use the model. Consider --api_key.", host)
        config = uvicorn.Config(app, log_level="warning", lifespan="off", timeout_graceful_shutdown=_SHUTDOWN_SECONDS)
        try:
            server_socket.listen(config.backlog)
        except OSError as error:  # Two servers may bind one port while their models load. Only one gets to listen.
            raise _cannot_listen_error(host, port, error) from None
        console.say(f"Serving {folder} on {_http_url(host, port)}")
        # When a signal stops it, uvicorn answers the requests that it has accepted, and then raises that signal.
        with suppress(SystemExit, KeyboardInterrupt):
            uvicorn.Server(config).run([server_socket])
