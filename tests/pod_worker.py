"""One host of the pods in `test_pod.py`."""

import dataclasses
import multiprocessing
import os
import pickle

import grain
import jax
import numpy as np
import orbax.checkpoint as ocp
from bucketing import bucketed, varied
from helpers import AUGMENT, examples, small_pipeline
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxdet_input as jdi
from jaxdet_input._src.io import shared_scan
from jaxdet_input._src.sources.derived import table_scan, tables
from jaxdet_input._src.sources.formats.records import tfrecord, tfrecord_index
from jaxdet_input._src.sources.protocol import SourceAdapter

SAVED_STEP, LAST_STEP = 3, 8  # An epoch has 36 records, which is four and a half steps.


def pipeline_on(source):
    return small_pipeline(source, augment=AUGMENT)


def flipping(source, **arguments):
    """Compiles several times faster. For where only the layout varies, which no op can see."""
    return small_pipeline(source, augment=AUGMENT[:1], **arguments)


def with_buckets():
    """Its window of six steps holds `SAVED_STEP`, and ends before `LAST_STEP`."""
    return bucketed(masks=True, augment=[jdi.ops.RandomShortestSize((16, 24), 48)])


def streamed(sharding=None):
    """Grain prefetches on a thread of its own, and the source has no random access."""
    stream = jdi.shuffle_buffer(examples(36), 7, seed=0)
    dataset = flipping(stream, num_epochs=2).to_iter_dataset(sharding, transform=False)
    return iter(grain.experimental.ThreadPrefetchIterDataset(dataset, prefetch_buffer_size=2))


def local_parts(batch):
    """For each leaf, the indices and the values of this host's shards."""
    return [
        [(shard.index, np.asarray(shard.data)) for shard in leaf.addressable_shards]
        for leaf in jax.tree.leaves(batch)
    ]


class Recording:
    def __init__(self, source):
        self.source, self.read = source, []

    def __len__(self):
        return len(self.source)

    def __getitem__(self, index):
        self.read.append(index)
        return self.source[index]


def indexing(folder, host):
    scanned = []

    def scan(path, advance):
        scanned.append(path.name)
        return tfrecord.scan(path, advance)

    tfrecord_index.scan = scan
    found = {"source": repr(jdi.open_source(folder / "data")), "scanned": list(scanned)}
    found["own copy"] = len(jdi.open_source(folder / f"copy{host}"))
    found["broken"] = outcome(lambda: jdi.open_source(folder / "broken"))
    if host == 1:
        shared_scan.ARRIVAL_SECONDS = 0
        found["alone"] = len(jdi.open_source(folder / "data/*[45].record"))
    return found


def sizing():
    """The table of sizes, and the records that this host read for it."""
    table_scan._PIECE_RECORDS, source = 5, Recording(varied(20))
    source.fingerprint = "twenty"
    return tables.image_sizes(SourceAdapter(source)).tolist(), source.read


def layouts(source):
    devices = np.array(jax.devices()).reshape(2, 2)
    by_host, across = Mesh(devices, ("data", "model")), Mesh(devices.T, ("data", "model"))
    explicit = Mesh(devices, ("data", "model"), axis_types=(AxisType.Explicit,) * 2)
    recording = Recording(source)
    # The stream is one batch long, so nothing is prefetched.
    sampler = [jdi.EpochSampler(len(source))[position] for position in range(8)]
    pipeline = flipping(recording, sampler=sampler)
    found = {}
    for name, arguments in {
        "default": {},
        "data and model": {"sharding": NamedSharding(by_host, P("data"))},
        "model across hosts": {"sharding": NamedSharding(across, P("data"))},
        "two explicit axes": {"sharding": NamedSharding(explicit, P(("model", "data")))},
        "microbatches": {"microbatches": 2},
        "pmap": {"layout": "pmap"},
    }.items():
        batches = pipeline.iterate(**arguments)
        recording.read.clear()
        (batch,) = batches
        found[name] = {"read": sorted(recording.read), "parts": local_parts(batch)}
    total = jax.pmap(lambda batch: jax.lax.psum(batch.valid.sum(), "i"), "i")(batch)
    found["pmap"] |= {"batch": jax.device_get(batch), "objects": int(np.asarray(total)[0])}
    return found


def evaluation():
    found = {}
    for size in (1, 3, 8, 13):
        with small_pipeline(examples(size), num_epochs=1).iterate(transform=False) as batches:
            found[size] = [local_parts([raw.record_index, raw.example_mask]) for raw in batches]
    return found


def mixed(source, **arguments):
    """A far batch of a weighted mix, with masks, keypoints and partners."""
    posed = [
        dataclasses.replace(e, masks=np.moveaxis(e.image, -1, 0), keypoints=e.boxes[:, None, :2])
        for e in examples(5)
    ]
    both = jdi.mix([jdi.drop_empty(source), posed], [1, 2])
    pipeline = small_pipeline(both, augment=[jdi.ops.Mosaic(size=16)], masks=True, keypoints=True)
    with pipeline.iterate(**arguments, transform=False) as batches:
        batches.set_state(batches.get_state() | {"position": 10**12})
        return next(batches)


def outcome(call):
    try:
        call()
    except ValueError as error:
        return f"{type(error).__name__}: {error}"
    return "no error"


def disagreements(host):
    def start(position=0, **arguments):
        with small_pipeline(**arguments).iterate(transform=False) as batches:
            batches.set_state(batches.get_state() | {"position": position})
            next(batches)

    return {
        name: outcome(lambda arguments=arguments: start(**arguments))
        for name, arguments in {
            "seed": {"seed": host},
            "data": {"source": examples(21)[host : host + 20]},
            "num_records": {"source": examples(20 + host)},
            "recipe": {"augment": AUGMENT[host:]},
            "normalize": {"normalize": lambda image: image - host},
            "batch_size": {"batch_size": 8 + 8 * host},
            "the last position": {"num_epochs": 1 + host},
            "buckets": {"buckets": [(16, 16 + 8 * host)]},
            "position": {"position": 8 * host},
            "stream": {"source": jdi.shuffle_buffer(examples(20)[host::2], 4, seed=0)},
            "threads": {"num_threads": 1 + host},
        }.items()
    }


def model_at(step):
    sharding = NamedSharding(Mesh(np.array(jax.devices()), "x"), P("x"))
    return {"weights": jax.make_array_from_callback((4,), sharding, lambda _: np.full(1, step))}


def train(folder, source, test):
    """Checkpoints, runs on, and waits to be killed."""
    manager = ocp.CheckpointManager(folder / "manager")  # Saves in the background.
    batches, shaped = pipeline_on(source).iterate(), with_buckets().iterate()
    stream = streamed()
    for step in range(1, SAVED_STEP + 1):
        next(batches), next(shaped), next(stream)
        model, data = ocp.args.StandardSave(model_at(step)), jdi.checkpoint.IteratorSave(batches)
        items = {"model": model, "data": data, "shaped": jdi.checkpoint.IteratorSave(shaped)}
        items["stream"] = jdi.checkpoint.IteratorSave(stream)
        manager.save(step, args=ocp.args.Composite(**items))
    saving = ocp.v1.save_checkpointables_async(folder / "v1", {"data": batches})
    next(batches)  # Neither checkpoint may count this.
    manager.wait_until_finished()
    saving.result()
    test.send("kill me")
    multiprocessing.parent_process().join()


def resume(folder, source):
    pipeline, found = pipeline_on(source), {}
    with ocp.CheckpointManager(folder / "manager") as manager, pipeline.iterate() as batches:
        model, data = ocp.args.StandardRestore(model_at(0)), jdi.checkpoint.IteratorRestore(batches)
        restored = manager.restore(None, args=ocp.args.Composite(model=model, data=data))
        found["step"] = int(restored.model["weights"].addressable_data(0)[0])
        found["batches"] = [local_parts(next(batches)) for _ in range(SAVED_STEP, LAST_STEP)]
    with ocp.CheckpointManager(folder / "manager") as manager, with_buckets().iterate() as batches:
        found["buckets"] = [local_parts(next(batches)) for _ in range(LAST_STEP)]
        manager.restore(
            None, args=ocp.args.Composite(shaped=jdi.checkpoint.IteratorRestore(batches))
        )
        found["resumed buckets"] = [
            local_parts(next(batches)) for _ in range(SAVED_STEP, LAST_STEP)
        ]
    with ocp.CheckpointManager(folder / "manager") as manager:
        restore = jdi.checkpoint.IteratorRestore(stream := streamed())
        manager.restore(None, args=ocp.args.Composite(stream=restore))
        found["stream"] = list(map(local_parts, stream))
    with pipeline.iterate() as batches:
        ocp.v1.load_checkpointables(folder / "v1", {"data": batches})
        found["v1"] = local_parts(next(batches))
    return found


def main(folder, task, port, hosts, host, devices, test=None):
    os.environ["JAXDET_INPUT_CACHE"] = str(folder / f"cache{host}")
    jax.config.update("jax_num_cpu_devices", devices)
    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    if hosts > 1:
        address = f"127.0.0.1:{port}"
        jax.distributed.initialize(
            address,
            hosts,
            host,
            cluster_detection_method="deactivate",
            coordinator_bind_address=address,
        )
    found = {"indexing": indexing(folder, host)} if task == "train" else {}
    source = jdi.open_source(folder / "data")
    if task == "train":
        found |= {"layouts": layouts(source), "evaluation": evaluation()}
        found["mixed"] = local_parts(mixed(source))
        found["sizing"] = sizing()
        with with_buckets().iterate() as batches:
            found["buckets"] = [local_parts(next(batches)) for _ in range(LAST_STEP)]
        found["disagreements"] = disagreements(host)
    else:
        found = resume(folder, source)
    (folder / f"{task}-{host}-of-{hosts}.pickle").write_bytes(pickle.dumps(found))
    if task == "train":
        train(folder, source, test)
    jax.distributed.shutdown()
