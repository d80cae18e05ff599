"""Lets the hosts of a pod index a share of the shards each, and hand the results to the others.

This goes through the key-value store of `jax.distributed`, not through a collective: a host may
open a source that the others never open, and must then do the work itself instead of hanging.
"""

import collections
import hashlib
import json
import time
from collections.abc import Callable, Mapping
from typing import Any

import jax

from jaxdet_input._src.core.internals import key_value_store
from jaxdet_input._src.io.files import File, Stamp

# How long to wait for the other hosts to reach the same `open_source`, and then for one shard.
ARRIVAL_SECONDS = 20.0
_SCAN_SECONDS = 3600.0

_OPENED: collections.Counter[str] = collections.Counter()


class SharedScan:
    """One host's part in opening a list of shards. Shard `i` belongs to host `i % hosts`."""

    def __init__(self, stamps: Mapping[File, Stamp]) -> None:
        self._store, self._host, self._hosts = key_value_store()
        self._numbers = {file: number for number, file in enumerate(stamps)}
        self.own = list(stamps)[self._host :: self._hosts]
        self._owed = dict.fromkeys(self.own if self._hosts > 1 else (), True)
        if self._hosts == 1:
            return
        # Hosts may mount the same files in different places.
        names = hashlib.sha256(repr([file.name for file in stamps]).encode()).hexdigest()
        _OPENED[names] += 1
        self._prefix = f"jaxdet_input/{names}/{_OPENED[names]}"
        # Size and mtime tell a shared file from a local copy, which might differ.
        self._versions = [list(stamp[:2]) for stamp in stamps.values()]
        self._claims: dict[int, list[Any]] = {}
        self._deadline = time.monotonic() + ARRIVAL_SECONDS
        claim = json.dumps(self._versions[self._host :: self._hosts])
        self._put(f"claim/{self._host}", claim.encode())

    def publish(self, file: File, index: Callable[[], bytes]) -> None:
        """Publishes an index, if the other hosts expect it from this one."""
        if self._owed.pop(file, False):
            self._put(f"index/{self._numbers[file]}", index())

    def cancel_pending(self) -> None:
        """Tells the other hosts not to wait for the indexes that were not published."""
        for file in list(self._owed):
            self.publish(file, bytes)

    def receive(self, file: File) -> bytes:
        """Returns another host's index of this version of the file, or no bytes."""
        number = self._numbers[file]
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
