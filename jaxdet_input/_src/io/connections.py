"""Makes GET requests over kept connections, in about half the CPU time of `http.client`.

It understands only the usual answer, one that states its length. The caller has a full client for
everything else: chunks, redirects, retries and the wording of errors.
"""

import collections
import re
import socket
import ssl
import weakref
from collections.abc import Mapping
from typing import BinaryIO, NamedTuple
from urllib.parse import urlsplit

_STATUS = re.compile(rb"HTTP/1\.1 (\d{3}) ")
_HEADER = re.compile(r"^(content-length|content-range|x-goog-generation):(.*)", re.MULTILINE)
_TARGET = re.compile(r"/[!-~]*")
_MOST_LINES, _LONGEST_LINE = 100, 2**16


class Answer(NamedTuple):
    """`headers` has only those that we need, in lower case."""

    status: int
    headers: Mapping[str, str]
    content: bytes


class Connections:
    """To the server of some URL: one for each request in flight. Thread-safe."""

    def __init__(self, url: str, timeout: float) -> None:
        self._server, self._timeout = urlsplit(url), timeout
        self._tls = ssl.create_default_context() if self._server.scheme == "https" else None
        self._idle = collections.deque[tuple[socket.socket, BinaryIO]]()
        weakref.finalize(self, _close, self._idle)

    def get(self, url: str, headers: Mapping[str, str]) -> Answer:
        """Raises an `OSError` or a `ValueError` if there is no usual answer."""
        if not _TARGET.fullmatch(target := url.partition(self._server.netloc)[2]):
            raise ValueError("The URL needs quoting.")
        lines = [f"GET {target} HTTP/1.1", f"Host: {self._server.netloc}"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        try:
            connection, stream = self._idle.pop()
        except IndexError:
            connection, stream = self._connect()
        try:
            connection.sendall("\r\n".join([*lines, "\r\n"]).encode())
            answer = _answer_from(stream)
        except BaseException:
            _close(collections.deque([(connection, stream)]))
            raise
        self._idle.append((connection, stream))
        return answer

    def _connect(self) -> tuple[socket.socket, BinaryIO]:
        host, port = self._server.hostname, self._server.port or (443 if self._tls else 80)
        connection = socket.create_connection((host, port), self._timeout)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._tls:
            connection = self._tls.wrap_socket(connection, server_hostname=host)
        return connection, connection.makefile("rb")


def _answer_from(stream: BinaryIO) -> Answer:
    lines = [stream.readline(_LONGEST_LINE)]
    while lines[-1] not in (b"\r\n", b"") and len(lines) < _MOST_LINES:
        lines.append(stream.readline(_LONGEST_LINE))
    headers = dict(_HEADER.findall(b"".join(lines).decode("latin-1").lower()))
    status, length = _STATUS.match(lines[0]), int(headers.get("content-length", -1))
    if status and length >= 0 and lines[-1] == b"\r\n":
        content = stream.read(length)
        if len(content) == length:
            return Answer(int(status[1]), headers, content)
    raise ValueError("The answer is cut short, or does not state its length.")


def _close(connections: collections.deque[tuple[socket.socket, BinaryIO]]) -> None:
    while connections:
        for each in connections.pop():
            each.close()
