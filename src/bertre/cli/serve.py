"""`bertre serve`"""

import signal
import socket
import sys
from argparse import Namespace
from importlib.util import find_spec

from bertre.cli import arguments as shared
from bertre.inference.options import DecodingOptions, EntityOptions, ScoringOptions
from bertre.serving.options import ServerOptions
from bertre.utils.errors import BertreError
from bertre.utils.options import add_options, get_option_values


def add_command(subparsers: shared.Subparsers) -> None:
    parser = shared.create_command_parser(subparsers, "serve", "answer predictions over HTTP", run_serve)
    shared.add_predictor_arguments(parser)
    for options_class in (DecodingOptions, EntityOptions, ServerOptions):
        add_options(parser, options_class)


def run_serve(arguments: Namespace) -> None:
    options = shared.parse_options(ServerOptions, arguments)
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise BertreError('the server needs fastapi and uvicorn; install bertre with its "serve" extra')
    # A port that is in use is reported before the seconds that loading a model takes.
    with _bind_socket(options.host, options.port) as listener:
        model = shared.create_predictor(arguments).model
        import uvicorn

        from bertre.inference.pipeline import RelationClassificationPipeline
        from bertre.serving.app import create_app

        defaults = {
            name: value
            for options_class in (ScoringOptions, DecodingOptions, EntityOptions)
            for name, value in get_option_values(options_class, arguments).items()
        }
        app = create_app(RelationClassificationPipeline(model, **defaults), options)
        # uvicorn finishes the requests in flight, and then passes the signal on to this handler.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        listener.listen()
        host, port = listener.getsockname()[:2]
        print(f"Serving {arguments.model} on http://{f'[{host}]' if ':' in host else host}:{port}", flush=True)
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


def _bind_socket(host: str, port: int) -> socket.socket:
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, sys.platform != "win32")  # As in asyncio.
        listener.bind(address)
    except OSError as error:
        raise BertreError(f"cannot listen on {host}:{port} ({error.strerror}); change `host` or `port`") from None
    return listener
