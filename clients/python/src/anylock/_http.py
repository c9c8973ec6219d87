"""The little of HTTP that anylock serve needs. http.client would add a fifth to the time of a lock."""

import re
import socket
import ssl
import sys
from urllib.parse import urlsplit

CONNECT_TIME = 2.0
MAX_HEAD = 16 << 10
STATUS = re.compile(rb"HTTP/1\.[01] (\d{3})")
LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)


def connect(address: str, tls: ssl.SSLContext | None) -> socket.socket:
    """Takes a socket's path, or http(s)://HOST:PORT."""
    url = urlsplit(address)
    if url.scheme not in ("http", "https"):
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(CONNECT_TIME)
        try:
            connection.connect(address)
        except BaseException:
            connection.close()
            raise
        return connection

    secure = url.scheme == "https"
    connection = socket.create_connection((url.hostname, url.port or (443 if secure else 80)), CONNECT_TIME)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # A wait must notice that the server's host has gone.
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if sys.platform == "linux":
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 5)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 1)
    if not secure:
        return connection
    return (tls or ssl.create_default_context()).wrap_socket(connection, server_hostname=url.hostname)


def post(connection: socket.socket, path: str, headers: str, body: str) -> tuple[int, bytes]:
    """Returns the status and the content of the answer. Each line of headers ends in CRLF, and body is ASCII."""
    connection.sendall(f"POST {path} HTTP/1.1\r\n{headers}Content-Length: {len(body)}\r\n\r\n{body}".encode())
    received = b""
    while b"\r\n\r\n" not in received and len(received) < MAX_HEAD:
        received += receive(connection)
    head, _, content = received.partition(b"\r\n\r\n")
    status, length = STATUS.match(head), LENGTH.search(head)
    if status and status[1] == b"204":
        return 204, b""
    if not (status and length):
        raise ConnectionError("the answer is not HTTP with a Content-Length")
    while len(content) < int(length[1]):
        content += receive(connection)
    return int(status[1]), content


def receive(connection: socket.socket) -> bytes:
    if chunk := connection.recv(4096):
        return chunk
    raise ConnectionError("the connection has closed")
