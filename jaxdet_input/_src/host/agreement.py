"""Checks that all hosts are about to produce the same stream.

The check is a collective, because it belongs to the first step, which all hosts take. Indexes, by
contrast, are shared through the key-value store of `jax.distributed`, which has timeouts, because
one host may open a source alone. JAX has no public name for that store, and Orbax relies on the
same private one.
"""

import collections
import json
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from jaxdet_input._src.core.errors import ConfigError, StateError, listing

_MESSAGE_BYTES = 2048


def check_agreement(mesh: Mesh, settings: Mapping[str, Any], position: object) -> None:
    """Raises the same error on every host of `mesh` if they differ. All of them must call it."""
    own = {name: repr(value)[:48] for name, value in {**settings, "position": position}.items()}
    by_host = _gather(mesh, own)
    differences = {}
    for name in own:
        hosts = collections.defaultdict(list)
        for host, found in sorted(by_host.items()):
            hosts[found.get(name)].append(host)
        if len(hosts) > 1:
            values = (f"{value} on host {listing(on, 4)}" for value, on in hosts.items())
            differences[name] = f"{name} is {' but '.join(values)}"
    if list(differences) == ["position"]:
        raise StateError(
            f"The hosts disagree: {differences['position']}. Restore the same state on every host."
        )
    if differences:
        raise ConfigError(
            f"The hosts disagree: {'; '.join(differences.values())}. Every host must build the "
            "same pipeline on the same data, with the same seed and the global batch size. "
            "Each is given its own rows of that."
        )


def _gather(mesh: Mesh, own: dict[str, str]) -> dict[int, dict[str, str]]:
    message = np.frombuffer(json.dumps(own).encode().ljust(_MESSAGE_BYTES), np.uint8)
    # Hosts that disagree may have made different meshes, but these have the same devices.
    devices = sorted(mesh.devices.flat, key=lambda device: device.id)
    flat_mesh = Mesh(np.array(devices), "devices")
    with jax.set_mesh(flat_mesh):
        rows = jax.make_array_from_callback(
            (len(devices), _MESSAGE_BYTES),
            NamedSharding(flat_mesh, P("devices")),
            lambda _: message[None],
        )
        gathered = jax.jit(_unchanged, out_shardings=NamedSharding(flat_mesh, P()))(rows)
    messages = np.asarray(gathered.addressable_data(0))
    by_host = {device.process_index: row for device, row in zip(devices, messages, strict=True)}
    return {host: json.loads(row.tobytes()) for host, row in by_host.items()}


def _unchanged(rows: jax.Array) -> jax.Array:
    return rows
