"""The listening socket, and uvicorn on it."""

import ipaddress
import socket
from contextlib import suppress

import uvicorn

from dispatch.board.board import Board
from dispatch.model.errors import BadInput
from dispatch.model.urls import with_query
from dispatch.web.app import create_app


class Listener:
    """Bound before anything is served, so that the link works as soon as it is printed."""

    def __init__(self, host: str, port: int) -> None:
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            self._socket = socket.create_server((host, port), family=family)
        except (OSError, TypeError) as error:
            # Python adds the address in brackets, and our message names it already.
            cause = str(getattr(error, "strerror", error)).partition(" (")[0]
            raise BadInput(
                f"cannot listen on {host}, port {port}: {cause}. Try another --port or --host."
            ) from None
        # Connections inherit this. Without it, a response's body waits 40 ms for the headers' ACK.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        address, self.port = self._socket.getsockname()[:2]
        self._address = ipaddress.ip_address(address)
        self.is_loopback = self._address.is_loopback

    def __enter__(self) -> "Listener":
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    def link(self, token: str | None) -> str:
        if self._address.is_unspecified:
            host = "localhost"
        elif self._address.version == 6:
            host = f"[{self._address}]"
        else:
            host = str(self._address)
        return with_query(f"http://{host}:{self.port}/", token=token)

    def serve(self, board: Board, token: str) -> None:
        """Returns after Ctrl-C."""
        app = create_app(board, token, is_stopping=lambda: server.should_exit)
        # An access log would hold the link's token.
        config = uvicorn.Config(
            app,
            log_level="warning",
            access_log=False,
            server_header=False,
            ws="none",
            timeout_graceful_shutdown=5,
        )
        server: uvicorn.Server = uvicorn.Server(config)
        with suppress(KeyboardInterrupt):
            server.run([self._socket])
