"""`describe` on real tf.data, and our streams beside TensorFlow's. `make test-tf` runs these."""

import collections
import json
import sys

import numpy as np
import pytest
from scipy import stats

import jaxdet_input as jdi

tf = pytest.importorskip("tensorflow")
Dataset = tf.data.Dataset

MISTAKES = ("smaller than the data", "after a repeat", "after a batch", "fixed shard")
SMALL, REPEAT, BATCH, FIXED = MISTAKES


def data():
    return Dataset.range(100)


def unreadable():
    def generate():
        raise AssertionError("describe must not iterate.")

    return Dataset.from_generator(generate, output_signature=tf.TensorSpec([], tf.int32))


def files():
    return tf.data.TFRecordDataset(["missing-0", "missing-1"])


def spelled(dataset):
    return [str(stage) for stage in jdi.describe(dataset).stages]


# A dataset; whether it is shuffled and repeated, and its batch size; its mistakes.
CASES = {
    "plain": (data, (False, False, None), []),
    "as it should be": (lambda: data().shuffle(100).repeat().batch(8), (True, True, 8), []),
    "small buffer": (lambda: data().shuffle(99), (True, False, None), [SMALL]),
    "buffer of 1": (lambda: data().shuffle(1), (False, False, None), [SMALL]),
    "one epoch": (lambda: data().repeat(1).shuffle(100), (True, False, None), []),
    "after a repeat": (lambda: data().repeat().shuffle(100), (True, True, None), [REPEAT]),
    "after a batch": (lambda: data().padded_batch(4).shuffle(25), (True, False, 4), [BATCH]),
    "unbatched": (lambda: data().batch(4).unbatch().shuffle(100), (True, False, None), []),
    "flattened": (
        lambda: data().batch(4).flat_map(Dataset.from_tensor_slices).shuffle(100),
        (True, False, None),
        [],
    ),
    "zipped with a counter": (
        lambda: Dataset.zip(Dataset.counter(), data()).shuffle(100),
        (True, False, None),
        [],
    ),
    "in a cached shard": (
        lambda: data().shuffle(100).cache().shard(4, 1).shuffle(25),
        (True, False, None),
        [FIXED],
    ),
    "rebatched": (lambda: data().batch(4).rebatch(2), (False, False, 2), []),
    "ragged": (lambda: data().map(tf.range).ragged_batch(3), (False, False, 3), []),
    "in a shard": (lambda: data().shard(4, 1).shuffle(25), (True, False, None), [FIXED]),
    "before a shard": (lambda: data().shuffle(100, 0).shard(4, 1), (True, False, None), []),
    "all wrong": (
        lambda: data().shard(2, 0).repeat().batch(5, num_parallel_calls=2).shuffle(9),
        (True, True, 5),
        MISTAKES,
    ),
    "size unknown": (lambda: files().shuffle(10).batch(2), (True, False, 2), []),
    "size asserted": (
        lambda: files().apply(tf.data.experimental.assert_cardinality(50)).shuffle(10),
        (True, False, None),
        [SMALL],
    ),
    "generator": (lambda: unreadable().batch(2).enumerate(), (False, False, 2), []),
    "inside a function": (
        lambda: data().interleave(lambda _: files().shuffle(5).repeat().batch(3)),
        (True, True, 3),
        [],
    ),
    "mix": (
        lambda: Dataset.sample_from_datasets([data().shuffle(5), data()]),
        (True, False, None),
        [SMALL],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_answers_and_the_warnings(name):
    make, answers, mistakes = CASES[name]
    found = jdi.describe(make())
    assert (found.shuffled, found.repeated, found.batch_size) == answers
    assert [next(m for m in MISTAKES if m in text) for text in found.warnings] == list(mistakes)
    assert json.loads(json.dumps(found.to_dict())) == found.to_dict()


def test_stages_come_in_order_with_their_arguments():
    def parse(record):
        return {"image": tf.io.decode_jpeg(record, 3)}

    dataset = files().shuffle(64, seed=7, reshuffle_each_iteration=False).repeat().map(parse, 4)
    dataset = dataset.with_options(tf.data.Options()).padded_batch(8, drop_remainder=True)
    assert spelled(dataset) == [
        "tfrecord(filenames=['missing-0', 'missing-1'], compression_type=None, "
        "num_parallel_reads=None)",
        "shuffle(buffer_size=64, seed=7, reshuffle_each_iteration=False)",
        "repeat(count=None)",
        "map(map_func='parse', num_parallel_calls=4)",
        "padded_batch(batch_size=8, drop_remainder=True)",
    ]
    assert jdi.describe(dataset).stages[-1].shapes == {"image": "uint8[8,?,?,3]"}


def test_tensorflows_own_steps_are_not_shown():
    found = jdi.describe(data().batch(4).unbatch().enumerate().repeat())
    names = [stage.name for stage in found.stages]
    assert names == ["range", "batch", "unbatch", "enumerate", "repeat"]
    assert [stage.size for stage in found.stages[:2]] == [100, 25]
    assert jdi.describe(data().repeat()).stages[-1].size == sys.maxsize


@pytest.mark.parametrize("seed", [None, 0, 7])
def test_the_seed_is_the_one_given(seed):
    inside = data().flat_map(lambda _: data().shuffle(5, seed))
    for dataset in (data().shuffle(5, seed), inside):
        assert jdi.describe(dataset).stages[-1].arguments["seed"] == seed


def test_graph_mode_is_read_and_left_unchanged():
    with tf.Graph().as_default() as graph:
        dataset = tf.compat.v1.data.TFRecordDataset("missing").repeat(2).shuffle(4, 3, True)
        dataset = dataset.batch(5)
        graph.finalize()
        found = jdi.describe(dataset)
    assert (found.shuffled, found.repeated, found.batch_size) == (True, True, 5)
    assert str(found.stages[-2]) == "shuffle(buffer_size=4, seed=3, reshuffle_each_iteration=True)"


def test_an_unknown_stage_is_shown_as_unknown():
    class ShuffleDataset(type(data().take(1))):
        pass

    dataset = ShuffleDataset(data(), 5).batch(2)
    assert spelled(dataset)[1] == "unknown(type='ShuffleDataset')"
    assert jdi.describe(dataset).shuffled is None


def assert_same_orders(ours, theirs):
    """Both hold the same orders, about as often."""
    counts = [collections.Counter(map(tuple, orders.tolist())) for orders in (ours, theirs)]
    assert counts[0].keys() == counts[1].keys()
    table = [[count[order] for order in counts[0]] for count in counts]
    assert stats.chi2_contingency(table).pvalue > 0.001


def test_shuffle_buffer_gives_the_orders_of_tf_data():
    theirs = Dataset.range(5).shuffle(3, seed=0).repeat(3000).batch(15000).get_single_element()
    stream = jdi.shuffle_buffer(range(5), 3, seed=0)
    ours = np.array([list(stream) for _ in range(3000)])
    assert_same_orders(ours, theirs.numpy().reshape(-1, 5))


def queue_batches(size, **options):
    v1, batches = tf.compat.v1, []
    with tf.Graph().as_default():
        element = v1.data.make_one_shot_iterator(v1.data.Dataset.range(size)).get_next()
        batch = v1.train.shuffle_batch([element], **options)
        with v1.Session() as session:
            threads = v1.train.start_queue_runners(session, coordinator := tf.train.Coordinator())
            with coordinator.stop_on_exception():
                while True:
                    batches.append(session.run(batch))
            coordinator.join(threads)  # Raises any error but the end of the data.
    return batches


@pytest.mark.parametrize("smaller", [False, True])
@pytest.mark.parametrize(("batch_size", "capacity", "least"), [(3, 6, 2), (8, 3, 2), (3, 60, 50)])
def test_shuffle_batch_cuts_batches_as_tensorflow_does(batch_size, capacity, least, smaller):
    options = {"batch_size": batch_size, "capacity": capacity, "min_after_dequeue": least}
    options["allow_smaller_final_batch"] = smaller
    expected = [len(batch) for batch in queue_batches(10, **options)]
    assert [len(batch) for batch in jdi.shuffle_batch(range(10), **options)] == expected


@pytest.mark.parametrize(
    "wrong",
    [
        {"capacity": 2},
        {"min_after_dequeue": -1},
        {"batch_size": -1},
        {"num_threads": 0},
        {"enqueue_many": True},
        {"shapes": [[2]]},
        {"shapes": [[None]]},
        {"shapes": [[], []]},
    ],
)
def test_shuffle_batch_refuses_what_tensorflow_refuses(wrong):
    options = {"batch_size": 3, "capacity": 6, "min_after_dequeue": 2, **wrong}
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError)):
        queue_batches(10, **options)
    with pytest.raises((jdi.ConfigError, jdi.DataError)):
        list(jdi.shuffle_batch(range(10), **options))
