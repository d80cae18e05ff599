"""Lets the hosts of a pod scan a share of the data each, and hand the results to the others.

This goes through the key-value store of `jax.distributed`, not through a collective: a host may
open a source that the others never open, and must then do the work itself instead of hanging.
"""

import collections
import hashlib
import json
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import jax

from jaxdet_input._src.core.internals import key_value_store

T = TypeVar("T")

# How long to wait for the other hosts to reach the same scan, and then for one piece.
ARRIVAL_SECONDS = 20.0
_SCAN_SECONDS = 3600.0

_OPENED: collections.Counter[str] = collections.Counter()


class SharedScan(Generic[T]):
    """One host's part in scanning a list of pieces. Piece `i` belongs to host `i % hosts`.

    Args:
        name: What is scanned, in words that are the same on every host.
        versions: For each piece, numbers that differ if two hosts' copies of it might.
    """

    def __init__(self, name: str, versions: Mapping[T, Sequence[int]]) -> None:
        self._store, self._host, self._hosts = key_value_store()
        self._numbers = {piece: number for number, piece in enumerate(versions)}
        self.own = list(versions)[self._host :: self._hosts]
        self._owed = dict.fromkeys(self.own if self._hosts > 1 else (), True)
        if self._hosts == 1:
            return
        digest = hashlib.sha256(name.encode()).hexdigest()
        _OPENED[digest] += 1
        self._prefix = f"jaxdet_input/{digest}/{_OPENED[digest]}"
        self._versions = list(map(list, versions.values()))
        self._claims: dict[int, list[Any]] = {}
        self._deadline = time.monotonic() + ARRIVAL_SECONDS
        claim = json.dumps(self._versions[self._host :: self._hosts])
        self._put(f"claim/{self._host}", claim.encode())

    def publish(self, piece: T, result: Callable[[], bytes]) -> None:
        """Publishes a piece's result, if the other hosts expect it from this one."""
        if self._owed.pop(piece, False):
            self._put(f"index/{self._numbers[piece]}", result())

    def cancel_pending(self) -> None:
        """Tells the other hosts not to wait for the results that were not published."""
        for piece in list(self._owed):
            self.publish(piece, bytes)

    def receive(self, piece: T) -> bytes:
        """Returns another host's result for this version of the piece, or no bytes."""
        number = self._numbers[piece]
        place, owner = divmod(number, self._hosts)
        if owner not in self._claims:
            claim = self._get(f"claim/{owner}", max(self._deadline - time.monotonic(), 1))
            self._claims[owner] = json.loads(claim or "[]")
        if self._claims[owner][place : place + 1] != [self._versions[number]]:
            return b""
        return self._get(f"index/{number}", _SCAN_SECONDS)

    def _put(self, key: str, value: bytes) -> None:
        self._store.key_value_set_bytes(f"{self._prefix}/{key}", b"=" + value)

    def _get(self, key: str, seconds: float) -> bytes:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            try:  # In short waits, so that Ctrl-C is heard.
                wait = 1 + int(1000 * min(left, 1))
                return self._store.blocking_key_value_get_bytes(f"{self._prefix}/{key}", wait)[1:]
            except jax.errors.JaxRuntimeError as error:
                if "DEADLINE_EXCEEDED" not in str(error):
                    break
        return b""
