"""Several hosts: real processes on loopback, and a simulation at the size of a real pod."""

import contextlib
import pickle
import signal
import socket
import tracemalloc
from multiprocessing.connection import wait

import jax
import numpy as np
import pod_worker
import pytest
from bucketing import SIZES
from forks import CONTEXT, exit_status, forked
from helpers import (
    assert_close,
    assert_same,
    over,
    painted,
    record,
    small_pipeline,
    take,
    write_tfrecord,
)
from pod_worker import LAST_STEP, SAVED_STEP

import jaxdet_input as jdi
from jaxdet_input._src.host import placement

pytestmark = [
    pytest.mark.xdist_group("pod"),
    pytest.mark.skipif(jax.default_backend() != "cpu", reason="compares with pods of CPUs"),
]


@contextlib.contextmanager
def pod(folder, task, hosts, devices, *more):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(
                forked(pod_worker.main, folder, task, port, hosts, host, devices, *more)
            )
            for host in range(hosts)
        ]


def results(folder, task, hosts):
    paths = (folder / f"{task}-{host}-of-{hosts}.pickle" for host in range(hosts))
    return [pickle.loads(path.read_bytes()) for path in paths]


def joined(parts_by_host):
    """The global arrays that the hosts' shards make up. Replicas must be equal."""
    leaves = []
    for parts in zip(*parts_by_host, strict=True):
        shards = [shard for part in parts for shard in part]
        shape = np.max(
            [[i.stop or n for i, n in zip(*[index, a.shape], strict=True)] for index, a in shards],
            0,
        )
        whole = np.zeros(shape, shards[0][1].dtype)
        for index, values in shards:
            whole[index] = values
        for index, values in shards:
            np.testing.assert_array_equal(whole[index], values)
        leaves.append(whole)
    return leaves


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Runs 2 hosts of 2 devices, and kills one of them mid-epoch."""
    folder = tmp_path_factory.mktemp("pod")
    for name in ("data", "copy0", "copy1", "broken"):
        (folder / name).mkdir()
    for shard in range(6):
        write_tfrecord(
            folder / f"data/{shard}.record", map(record, range(6 * shard, 6 * shard + 6))
        )
    for host in range(2):
        write_tfrecord(folder / f"copy{host}/0.record", map(record, range(1 + host)))
    (folder / "broken/0.record").write_bytes((folder / "data/0.record").read_bytes()[:-1])
    listening, telling = CONTEXT.Pipe(duplex=False)
    with pod(folder, "train", 2, 2, telling) as workers:
        for _ in workers:
            assert wait([listening, *(worker.sentinel for worker in workers)], 300) == [listening]
            assert listening.recv() == "kill me"
        workers[1].kill()
        assert exit_status(workers[1]) == -signal.SIGKILL
    return folder


@pytest.fixture(scope="module")
def hosts(folder):
    return results(folder, "train", 2)


@pytest.fixture(scope="module")
def uninterrupted(folder):
    return take(
        pod_worker.pipeline_on(jdi.open_source(folder / "data")).iterate(over(4)), LAST_STEP
    )


@pytest.fixture(scope="module")
def flipped(folder):
    return take(pod_worker.flipping(jdi.open_source(folder / "data")).iterate(over(4)), 1)[0]


@pytest.fixture(scope="module", params=[1, 4])
def resumed(request, folder):
    """What each host found, on a pod of 1 host of 4 devices or of 4 hosts of 1."""
    count = request.param
    with pod(folder, "resume", count, 4 // count) as workers:
        assert [exit_status(worker) for worker in workers] == [0] * count
    return results(folder, "resume", count)


def global_batches(hosts, name):
    return [joined(parts) for parts in zip(*(host[name] for host in hosts), strict=True)]


def test_1_2_and_4_hosts_have_the_same_buckets(resumed, hosts):
    batches = global_batches(hosts, "buckets")
    assert len({leaves[0].shape for leaves in batches}) > 2
    assert_same(global_batches(resumed, "buckets"), batches)


def test_a_run_killed_inside_a_window_resumes_on_another_pod_shape(resumed, hosts):
    expected = global_batches(hosts, "buckets")[SAVED_STEP:]
    assert_same(global_batches(resumed, "resumed buckets"), expected)


def test_a_prefetched_stream_resumes_on_another_pod_shape(resumed):
    expected = take(pod_worker.streamed(over(4)), None)[SAVED_STEP:]
    assert_same(global_batches(resumed, "stream"), list(map(jax.tree.leaves, expected)))
    assert len(expected) == 6


def test_hosts_share_the_reading_of_sizes(hosts):
    (first, read_first), (second, read_second) = (host["sizing"] for host in hosts)
    assert first == second == [list(size) for size in SIZES] * 4
    assert (read_first, read_second) == (
        [*range(5), *range(10, 15)],
        [*range(5, 10), *range(15, 20)],
    )


def test_a_killed_run_resumes_on_another_pod_shape(resumed, uninterrupted):
    assert {host["step"] for host in resumed} == {SAVED_STEP}
    batches = global_batches(resumed, "batches")
    assert_same(batches, [jax.tree.leaves(batch) for batch in uninterrupted[SAVED_STEP:]])
    assert_same(joined([host["v1"] for host in resumed]), batches[0])


@pytest.mark.parametrize(
    ("layout", "rows"),
    [
        ("default", [[0, 1, 2, 3], [4, 5, 6, 7]]),
        ("data and model", [[0, 1, 2, 3], [4, 5, 6, 7]]),
        ("model across hosts", [list(range(8))] * 2),
        ("two explicit axes", [[0, 1, 4, 5], [2, 3, 6, 7]]),
        ("microbatches", [[0, 1, 4, 5], [2, 3, 6, 7]]),
        ("pmap", [[0, 1, 2, 3], [4, 5, 6, 7]]),
    ],
)
def test_each_host_reads_its_own_rows_once_and_they_make_the_batch(layout, rows, hosts, flipped):
    found, expected = [host["layouts"][layout] for host in hosts], flipped
    assert [each["read"] for each in found] == [sorted(expected.record_index[r]) for r in rows]
    if layout == "pmap":
        assert [each["objects"] for each in found] == [expected.valid.sum()] * 2
        leaves = jax.tree.leaves(jax.tree.map(lambda *x: np.stack(x), *(e["batch"] for e in found)))
    else:
        leaves = joined([each["parts"] for each in found])
    for leaf, wanted in zip(leaves, jax.tree.leaves(expected), strict=True):
        assert_close(leaf.reshape(wanted.shape), wanted)


@pytest.mark.parametrize(("size", "steps"), [(1, 1), (3, 1), (8, 1), (13, 2)])
def test_evaluation_has_each_example_once_and_equal_steps(size, steps, hosts):
    by_host = [host["evaluation"][size] for host in hosts]
    assert [len(batches) for batches in by_host] == [steps] * 2
    records, mask = np.concatenate([joined(parts) for parts in zip(*by_host, strict=True)], 1)
    assert sorted(records[mask == 1]) == list(range(size))
    assert (records[mask == 0] == -1).all()


def test_hosts_share_a_mix_with_masks_keypoints_and_partners(folder, hosts):
    alone = pod_worker.mixed(jdi.open_source(folder / "data"), sharding=over(1))
    assert_close(joined([host["mixed"] for host in hosts]), jax.tree.leaves(alone))


def test_hosts_that_disagree_all_get_the_same_error(hosts):
    outcomes = dict(hosts[0]["disagreements"])
    assert outcomes == hosts[1]["disagreements"]
    assert outcomes.pop("threads") == "no error"
    assert outcomes.pop("position").startswith("StateError: The hosts disagree: position is 0 on")
    assert "data is " in outcomes.pop("stream")
    assert "seed is 0 on host 0 but 1 on host 1" in outcomes["seed"]
    for name, message in outcomes.items():
        assert message.startswith("ConfigError: The hosts disagree")
        assert f"{name} is " in message


def test_a_pod_scans_each_shard_once(folder, hosts):
    first, second = (host["indexing"] for host in hosts)
    assert first["scanned"] == ["0.record", "2.record", "4.record"]
    assert second["scanned"] == ["1.record", "3.record", "5.record"]
    assert first["source"] == second["source"] == repr(jdi.open_source(folder / "data"))


def test_sharing_the_scan_never_hangs_or_mixes_up_files(hosts):
    first, second = (host["indexing"] for host in hosts)
    assert (first["own copy"], second["own copy"], second["alone"]) == (1, 2, 12)
    assert "truncated" in first["broken"]
    assert first["broken"] == second["broken"]


def test_a_hosts_work_and_memory_depend_on_its_own_rows_only(monkeypatch):
    example = painted(0)

    class Virtual:
        fingerprint = "virtual"

        def __init__(self, size):
            self.size, self.read = size, []

        def __len__(self):
            return self.size

        def __getitem__(self, index):
            self.read.append(index)
            return example

    def run(size, hosts, host):
        """Steps 1000 to 1003 on a host with 4 devices of 2 rows each."""
        starts = {device: 8 * host + 2 * device for device in range(4)}
        monkeypatch.setattr(placement, "_first_rows", lambda sharding, rows: starts)
        monkeypatch.setattr(placement, "_count_parts", lambda sharding: 4 * hosts)
        source = Virtual(size)
        tracemalloc.start()
        with small_pipeline(source, batch_size=8 * hosts, num_threads=1).host_batches() as batches:
            batches.set_state(batches.get_state() | {"position": 1000 * 8 * hosts})
            records = [next(batches).record_index.tolist() for _ in range(4)]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return records, len(source.read), peak

    run(1000, 1, 0)  # Fills the caches of imports.
    _, _, alone = run(1000, 1, 0)
    sampler = jdi.EpochSampler(10**9)
    for host in (0, 137, 255):
        records, reads, peak = run(10**9, 256, host)
        positions = np.add.outer(np.arange(1000, 1004) * 2048, np.arange(8) + 8 * host)
        assert records == [[sampler[p].record_key for p in step] for step in positions]
        assert reads <= 64 + (4 + 2) * 8  # The sample, the steps, and what was prefetched.
        assert peak < 1.5 * alone
