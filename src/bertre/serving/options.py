"""The options of the server. This module loads neither torch nor FastAPI."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from bertre.utils.options import option
from bertre.utils.validation import PositiveInt


@dataclass(kw_only=True)
class ServerOptions:
    """The address of the server, and its limits on requests."""

    host: str = option("127.0.0.1", "the address to listen on; the server has no authentication", group="server")
    port: Annotated[int, Meta(ge=0, le=65535)] = option(8000, "0 selects a free port", group="server")
    max_body_bytes: PositiveInt = option(2_000_000, "answer 413 to a larger body", metavar="N", group="server")
    max_pairs: PositiveInt = option(
        20_000, "answer 413 to a request whose entities form more pairs", metavar="N", group="server"
    )
    max_queue_size: PositiveInt = option(
        128, "answer 503 while this many requests are waiting or running", metavar="N", group="server"
    )
