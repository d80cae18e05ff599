"""Prints, as JSON, the bytes that this host's devices read and write per second in a plain copy."""

import json
import statistics
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

BYTES_PER_DEVICE = 2**29  # Far more than any cache holds.
COPIES, ROUNDS = 10, 3


def bytes_per_s() -> float:
    devices = jax.local_devices()
    sharding = NamedSharding(Mesh(np.array(devices), "data"), PartitionSpec("data"))
    shape = (len(devices), BYTES_PER_DEVICE // 4)
    source, target = (jnp.ones(shape, jnp.float32, device=sharding) for _ in range(2))
    # Into the donated target, so that allocating is no part of it.
    copy = jax.jit(lambda source, _: jnp.copy(source), donate_argnums=1, keep_unused=True)
    target = copy(source, target).block_until_ready()
    seconds = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        for _ in range(COPIES):
            target = copy(source, target)
        target.block_until_ready()
        seconds.append(time.perf_counter() - start)
    return 2 * source.nbytes * COPIES / statistics.median(seconds)


if __name__ == "__main__":
    device = f"{jax.local_device_count()} x {jax.local_devices()[0].device_kind}"
    print(json.dumps({"bytes_per_s": bytes_per_s(), "device": device}))
