"""Requests to anylock serve."""

import contextlib
import json
import socket
import ssl
import threading
import time
from typing import Any
from urllib.parse import urlsplit

from . import _http
from ._errors import Closed, Denied, Invalid, ServerAway, from_answer
from ._private import PrivateServer

# The server gives up on a call that does not wait for others sooner than this.
CALL_TIME = 6.0
# How long a call that does not wait goes on while the server is away.
PATIENCE = 2.0
MAX_IDLE = 16

Json = dict[str, Any]


class Cancellation:
    """Ends a request from another thread."""

    def __init__(self) -> None:
        self.cancelled = False
        self.socket: socket.socket | None = None

    def cancel(self) -> None:
        self.cancelled = True
        if (in_use := self.socket) is not None:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(in_use, socket.SHUT_RDWR)  # below TLS, whose state is the other thread's


class Transport:
    def __init__(self, server: str | PrivateServer, token: str | None, tls: ssl.SSLContext | None) -> None:
        self._server = server
        self._tls = tls
        self._headers = f"Host: {urlsplit(self._address()).netloc or 'localhost'}\r\nContent-Type: application/json\r\n"
        if token is not None:
            if not (token.strip().isascii() and token.strip().isprintable()):
                raise Invalid("the token must be one word of ASCII")
            self._headers += f"Authorization: Bearer {token.strip()}\r\n"
        self._idle: list[socket.socket] = []
        self._busy: set[Cancellation] = set()
        self._mutex = threading.Lock()
        self._closed = False

    def post(self, path: str, body: Json, timeout: float | None, cancellation: Cancellation | None = None) -> Json:
        """Sends one request. An answer with no content is {}."""
        cancellation = cancellation or Cancellation()
        with self._mutex:
            if self._closed:
                raise Closed("the client is closed")
            self._busy.add(cancellation)
            connection = self._idle.pop() if self._idle else None
        fit = False
        try:
            connection = connection or self._connect()
            cancellation.socket = connection
            if cancellation.cancelled:
                raise ConnectionAbortedError("the request is cancelled")
            if connection.gettimeout() != timeout:
                connection.settimeout(timeout)
            status, content = _http.post(connection, path, self._headers, json.dumps(body))
            answer: Json = json.loads(content.decode(errors="replace")) if status != 204 else {}
            fit = status < 300 or status in (409, 410)  # after any other error, the server may close it
        except ssl.SSLCertVerificationError as error:
            raise Denied(f"the server's certificate is refused: {error}") from error
        except (OSError, json.JSONDecodeError) as error:
            if cancellation.cancelled:
                raise Closed("the client is closed") from None
            self.drop_idle()  # they are likely as dead
            away = ServerAway(f"anylock serve does not answer at {self._address()}: {error!r}")
            away.may_have_arrived = connection is not None
            raise away from error
        finally:
            self._put_back(connection, cancellation, fit)
        if status >= 300:
            raise from_answer(answer)
        return answer

    def insist(self, path: str, body: Json, cancellation: Cancellation | None = None) -> Json:
        """Is post that rides out a short absence of the server."""
        give_up = time.monotonic() + PATIENCE
        while True:
            try:
                return self.post(path, body, CALL_TIME, cancellation)
            except ServerAway:
                if time.monotonic() >= give_up:
                    raise
                time.sleep(0.05)

    def _address(self) -> str:
        return self._server if isinstance(self._server, str) else self._server.socket

    def _connect(self) -> socket.socket:
        address = self._address()
        try:
            return _http.connect(address, self._tls)
        except PermissionError as error:
            raise Denied(f"this user may not connect to {address!r}") from error
        except (ConnectionRefusedError, FileNotFoundError):
            if not isinstance(self._server, str):
                self._server.replace(address)
            raise

    def _put_back(self, connection: socket.socket | None, cancellation: Cancellation, fit: bool) -> None:
        cancellation.socket = None
        with self._mutex:
            self._busy.discard(cancellation)
            if connection and fit and not (cancellation.cancelled or self._closed) and len(self._idle) < MAX_IDLE:
                self._idle.append(connection)
                return
        if connection:
            connection.close()

    def drop_idle(self) -> None:
        with self._mutex:
            idle, self._idle = self._idle, []
        for connection in idle:
            connection.close()

    def after_fork(self) -> None:
        """Leaves the parent its connections."""
        self._mutex = threading.Lock()
        for request in self._busy:
            if request.socket is not None:
                socket.close(request.socket.detach())
        self._busy = set()
        self.drop_idle()
        if not isinstance(self._server, str):
            self._server.after_fork()

    def close(self) -> None:
        with self._mutex:
            self._closed = True
            busy = list(self._busy)
        for request in busy:
            request.cancel()
        self.drop_idle()
        if not isinstance(self._server, str):
            self._server.close()
