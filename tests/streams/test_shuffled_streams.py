"""`shuffle_buffer` and `shuffle_batch`: their meaning, their checks and their states."""

import collections
import itertools
import json
import sys
import tracemalloc
import weakref

import grain
import numpy as np
import orbax.checkpoint as ocp
import pytest
from grain import experimental
from helpers import FIXTURES
from scipy import stats

import jaxdet_input as jdi


class Counted(grain.IterDataset):
    """Counts from 0 with no random access, and notes how much was read."""

    def __init__(self, size, fail_once_at=None):
        super().__init__()
        self.size, self.reads, self.fail_once_at = size, 0, fail_once_at

    def __iter__(self):
        return CountedIterator(self)


class CountedIterator(grain.DatasetIterator):
    def __init__(self, dataset):
        super().__init__()
        self.dataset, self.state = dataset, {"next": 0}

    def __next__(self):
        value = self.state["next"]
        if value >= self.dataset.size:
            raise StopIteration
        self.state["next"] += 1
        if value == self.dataset.fail_once_at:
            self.dataset.fail_once_at = None
            raise OSError("The network is down.")
        self.dataset.reads += 1
        return value

    # Both share the dict that the iterator goes on changing, as a careless source would.
    def get_state(self):
        return self.state

    def set_state(self, state):
        self.state = state


def listed(elements):
    return [np.asarray(element).tolist() for element in elements]


def buffered(size=23, buffer_size=5, **options):
    return jdi.shuffle_buffer(Counted(size), buffer_size, **{"seed": 0, **options})


def batched(dataset=None, **options):
    options = {"batch_size": 4, "capacity": 7, "min_after_dequeue": 5, **options}
    return jdi.shuffle_batch(Counted(23) if dataset is None else dataset, **options)


def chunks():
    return np.split(np.arange(30), [3, 3, 4, 19, 21, 21, 26])


def test_a_buffer_of_two_starts_with_one_of_the_first_two():
    assert {next(iter(buffered(10, 2, seed=seed))) for seed in range(2000)} == {0, 1}


def test_a_buffer_of_one_changes_nothing():
    assert list(buffered(9, 1)) == list(range(9))


@pytest.mark.parametrize("over", ["seeds", "passes"])
@pytest.mark.parametrize(("buffer_size", "uniform"), [(3, False), (4, True), (100, True)])
def test_the_order_is_uniform_once_the_buffer_holds_the_data(over, buffer_size, uniform):
    one = buffered(4, buffer_size)
    counts = collections.Counter(
        tuple(buffered(4, buffer_size, seed=seed) if over == "seeds" else one)
        for seed in range(720)
    )
    observed = [counts[order] for order in itertools.permutations(range(4))]
    assert sum(observed) == 720
    assert (stats.chisquare(observed).pvalue > 0.01) == uniform


def test_no_element_comes_more_than_a_buffer_early():
    order = np.array(list(buffered(2000, 10)))
    assert sorted(order) == list(range(2000))
    assert (order - np.arange(2000)).max() == 9


def test_spare_capacity_takes_no_memory():
    tracemalloc.start()
    order = list(buffered(50, sys.maxsize))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert order == list(buffered(50, 50))
    assert peak < 200_000


def test_no_more_than_the_buffer_is_held_even_while_restoring():
    class Heavy:
        pass

    alive, most = weakref.WeakSet(), 0

    def make(index):
        nonlocal most
        alive.add(heavy := Heavy())
        most = max(most, len(alive))
        return heavy

    stream = iter(jdi.shuffle_buffer(grain.MapDataset.range(500).map(make), 20, seed=0))
    for _ in range(300):
        next(stream)
    stream.set_state(stream.get_state())
    next(stream)
    assert most == 20


def test_each_pass_has_a_new_order_unless_told_otherwise():
    fresh, same = buffered(), buffered(reshuffle_each_iteration=False)
    passes = [list(fresh) for _ in range(3)]
    assert len(set(map(tuple, passes))) == 3
    assert list(same) == list(same) == passes[0] != list(buffered(seed=1))
    assert passes[1] != list(buffered(seed=1))
    assert list(experimental.RepeatIterDataset(same, 2)) == passes[0] * 2
    repeated = experimental.RepeatIterDataset(buffered().map(int), 3)
    assert list(repeated) == list(itertools.chain(*passes))


def test_asking_for_a_state_does_not_use_up_a_pass():
    stream = buffered()
    iter(stream).get_state()
    assert list(stream) == list(buffered())


def test_a_restore_also_sets_the_passes_that_follow():
    stream = buffered()
    list(stream)
    second = iter(stream)
    next(second)
    state, expected = second.get_state(), [list(second), list(stream)]
    stream = buffered()
    resumed = iter(stream)
    resumed.set_state(state)
    assert [list(resumed), list(stream)] == expected


def test_rewinding_by_hand_is_not_a_new_pass():
    stream = iter(buffered())
    start, order = stream.get_state(), list(stream)
    try:
        next(stream)
    except StopIteration:
        stream.set_state(start)
    assert list(stream) == order


def repeated(dataset):
    return experimental.RepeatIterDataset(dataset, 3)


STREAMS = {
    "buffer": lambda: buffered(60, 6),
    "buffer of 1": lambda: buffered(5, 1),
    "buffer over the size": lambda: buffered(12, 100),
    "empty": lambda: buffered(0),
    "filtered": lambda: jdi.shuffle_buffer(
        grain.MapDataset.range(30).filter(lambda x: x % 3), 4, seed=1
    ),
    "repeated": lambda: repeated(buffered(9)),
    "batched and repeated": lambda: repeated(buffered(9).batch(2)),
    "cut short and repeated": lambda: repeated(experimental.LimitIterDataset(buffered(), 4)),
    "prefetched and repeated": lambda: repeated(
        experimental.ThreadPrefetchIterDataset(buffered(7), prefetch_buffer_size=2)
    ),
    "nested and repeated": lambda: repeated(jdi.shuffle_buffer(buffered(9), 3, seed=2)),
    "interleaved and repeated": lambda: repeated(
        jdi.shuffle_buffer(
            experimental.InterleaveIterDataset(
                [*map(grain.MapDataset.range, (2, 4, 1))], cycle_length=2
            ),
            3,
            seed=0,
        )
    ),
    "batches of repeats": lambda: batched(repeated(buffered(9))),
    "batch": lambda: batched(Counted(62)),
    "batch with a short end": lambda: batched(allow_smaller_final_batch=True),
    "batch over capacity": lambda: batched(batch_size=9, allow_smaller_final_batch=True),
    "batch of chunks": lambda: batched(chunks(), enqueue_many=True, batch_size=2),
    "batch on threads": lambda: batched(range(23), num_threads=3),
}


@pytest.mark.parametrize("name", STREAMS)
def test_a_restore_at_every_step_loses_and_repeats_nothing(name):
    dataset = STREAMS[name]()
    original = iter(dataset)
    states, expected = [json.dumps(original.get_state())], []
    for element in original:
        expected += listed([element])
        states.append(json.dumps(original.get_state()))
    for step, state in enumerate(states):
        for resumed in (iter(STREAMS[name]()), iter(dataset), original):
            resumed.set_state(json.loads(state))
            assert json.dumps(resumed.get_state()) == state
            assert listed(resumed) == expected[step:]

    state, relay = states[0], []
    for _ in expected:
        resumed = iter(STREAMS[name]())
        resumed.set_state(json.loads(state))
        relay += listed([next(resumed)])
        state = json.dumps(resumed.get_state())
    assert relay == expected


BETWEEN = {
    "map": lambda stream: stream.map(int),
    "map_with_index": lambda stream: stream.map_with_index(lambda _, x: x),
    "random_map": lambda stream: stream.random_map(lambda x, _: x, seed=0),
    "filter": lambda stream: stream.filter(bool),
    "batch": lambda stream: stream.batch(2),
    "limit": lambda stream: experimental.LimitIterDataset(stream, 9),
    "mix": lambda stream: grain.IterDataset.mix([stream, buffered(99, 1)]),
    "zip": lambda stream: experimental.ZipIterDataset([stream, buffered(23, 1)]),
    "repeat": lambda stream: experimental.RepeatIterDataset(stream, 1),
    "prefetch": lambda s: experimental.ThreadPrefetchIterDataset(s, prefetch_buffer_size=2),
    "shuffle_batch": batched,
}


@pytest.mark.parametrize("name", BETWEEN)
def test_grains_repeat_is_still_recognised_through(name):
    """`rewinding.py` knows Grain's iterators by their private names, which a release may change."""
    by_hand = BETWEEN[name](buffered())
    passes = [listed(by_hand) for _ in range(3)]
    assert passes[0] != passes[1] != passes[2]
    assert listed(repeated(BETWEEN[name](buffered()))) == list(itertools.chain(*passes))


class Lagging(grain.IterDataset):
    """A user's stage, which saves its input's state from before the last element."""

    def __iter__(self):
        return LaggingIterator(iter(self._parent))


class LaggingIterator(grain.DatasetIterator):
    state = None

    def __next__(self):
        before, element = self._parent.get_state(), next(self._parent)
        self.state = {"parent": before, "skip": 1}
        return element

    def get_state(self):
        return self.state or {"parent": self._parent.get_state(), "skip": 0}

    def set_state(self, state):
        self.state = state
        self.replay()

    def replay(self):
        self._parent.set_state(self.state["parent"])
        list(itertools.islice(self._parent, self.state["skip"]))


@pytest.mark.parametrize(
    "stage",
    [Lagging, lambda stream: experimental.WindowShuffleIterDataset(stream, window_size=3, seed=0)],
)
def test_a_stage_that_would_spoil_a_restore_keeps_the_order_with_a_warning(stage):
    dataset = repeated(stage(buffered(4)))
    with pytest.warns(UserWarning, match="Repeat right after the shuffle"):
        stream = iter(dataset)
        steps = [(stream.get_state(), next(stream)) for _ in range(12)]
        expected = [element for _, element in steps]
        assert expected == expected[:4] * 3
        for step, (state, _) in enumerate(steps):
            resumed = iter(dataset)  # By itself, it would begin with a later pass.
            resumed.set_state(state)
            assert listed(resumed) == expected[step:]


def test_nested_buffers_both_reshuffle():
    twice = jdi.shuffle_buffer(buffered(), 3, seed=0)
    by_hand = [*twice, *twice, *twice]
    assert list(repeated(jdi.shuffle_buffer(buffered(), 3, seed=0))) == by_hand


def test_a_late_restore_is_small_and_reads_little():
    stream = iter(buffered(10**9, 100))
    collections.deque(itertools.islice(stream, 20_000), 0)
    state = stream.get_state()
    source = Counted(10**9)
    resumed = iter(jdi.shuffle_buffer(source, 100, seed=0))
    resumed.set_state(state)
    assert next(resumed) == next(stream)
    assert source.reads < 1500
    assert len(json.dumps(state)) < 300


@pytest.mark.parametrize("make", [lambda data: jdi.shuffle_buffer(data, 5, seed=0), batched])
def test_an_error_of_the_input_loses_nothing(make):
    stream, seen = iter(make(Counted(23, fail_once_at=12))), []
    with pytest.raises(OSError, match="network"):
        seen.extend(stream)
    assert seen
    assert listed([*seen, *stream]) == listed(make(Counted(23)))


def test_grains_checkpoints_keep_the_state(tmp_path):
    stream, resumed = iter(batched()), iter(batched())
    next(stream)
    with ocp.CheckpointManager(tmp_path) as manager:
        manager.save(0, args=grain.checkpoint.CheckpointSave(stream))
        manager.wait_until_finished()
        manager.restore(0, args=grain.checkpoint.CheckpointRestore(resumed))
    assert listed(resumed) == listed(stream) != []


@pytest.mark.parametrize("name", ["shuffle_buffer", "shuffle_batch"])
def test_states_of_version_1_restore(name):
    case = json.loads((FIXTURES / "v1/streams.json").read_text())[name]
    stream = iter(getattr(jdi, name)(grain.MapDataset.range(40), **case["arguments"]))
    stream.set_state(case["state"])
    assert listed(stream) == case["rest"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 3}, "seed was 3 and is now 0"),
        ({"capacity": 9}, "capacity was 9 and is now 5"),
        ({"version": 2}, "version 2"),
        ({"position": -1}, "position is -1"),
        ({"epoch": "0"}, "epoch is '0'"),
        ({"mark_read": 10**12}, "damaged"),
    ],
)
def test_a_foreign_state_is_refused_and_changes_nothing(change, message):
    stream = iter(buffered())
    first = next(stream)
    with pytest.raises(jdi.StateError, match=message):
        stream.set_state(stream.get_state() | change)
    assert [first, *stream] == list(buffered())


@pytest.mark.parametrize("state", [None, b"{}", {"next_index": 3}, {"version": 1}])
def test_something_else_is_no_state(state):
    with pytest.raises(jdi.StateError, match="state"):
        iter(buffered()).set_state(state)


def test_a_state_beyond_the_data_is_refused():
    stream, shorter = iter(buffered(100, 20)), iter(buffered(10, 20))
    collections.deque(itertools.islice(stream, 50), 0)
    shorter.set_state(stream.get_state())
    with pytest.raises(jdi.StateError, match="position 50"):
        next(shorter)


@pytest.mark.parametrize(
    ("batch_size", "capacity", "least"), [(1, 6, 5), (4, 7, 5), (4, 20, 5), (9, 3, 2), (3, 1, 0)]
)
def test_a_draw_leaves_min_after_dequeue_until_the_input_ends(batch_size, capacity, least):
    source, drawn = Counted(100), []
    options = {"batch_size": batch_size, "capacity": capacity, "min_after_dequeue": least}
    for batch in batched(source, allow_smaller_final_batch=True, **options):
        # No example can have come from beyond a full queue.
        assert (batch < len(drawn) + np.arange(len(batch)) + capacity).all()
        drawn += batch.tolist()
        assert least <= source.reads - len(drawn) < capacity or source.reads == 100
    assert sorted(drawn) == list(range(100))


def test_each_draw_of_a_batch_has_the_choice_that_the_queue_gives():
    first = np.array([next(iter(batched(seed=seed))) for seed in range(400)])
    # A full queue of 7 for the first draw, 6 for the next, then one in for one out.
    assert first.max(axis=0).tolist() == [6, 6, 7, 8]
    assert stats.chisquare(np.bincount(first[:, 0])).pvalue > 0.01


def test_the_last_examples_are_dropped_unless_allowed():
    kept = listed(batched(allow_smaller_final_batch=True))
    assert [len(batch) for batch in kept] == [4, 4, 4, 4, 4, 3]
    assert listed(batched()) == kept[:-1]


def test_threads_chunks_and_passes_never_change_the_batches():
    stream = batched(Counted(30))
    expected = listed(stream)
    assert listed(stream) == expected != listed(batched(Counted(30), seed=1))
    assert listed(batched(chunks(), enqueue_many=True)) == expected
    for threads in (1, 2, 16):
        assert listed(batched(grain.MapDataset.range(30), num_threads=threads)) == expected
        assert listed(batched(Counted(30), num_threads=threads)) == expected


@pytest.mark.parametrize(
    "shapes", [None, [[], (2, 3), []], {"id": (), "image": np.array([2, 3]), "raw": ()}]
)
def test_fields_stay_together_and_bytes_stay_whole(shapes):
    data = [
        {"image": np.full((2, 3), i, np.uint8), "id": i, "raw": b"x" + bytes(i)} for i in range(8)
    ]
    for batch in batched(data, shapes=shapes):
        assert (batch["image"].shape, batch["image"].dtype) == ((4, 2, 3), np.uint8)
        assert (batch["image"][:, 0, 0] == batch["id"]).all()
        assert batch["raw"].tolist() == [b"x" + bytes(int(i)) for i in batch["id"]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"capacity": 5}, r"capacity \(5\) must be bigger than min_after_dequeue \(5\)"),
        ({"min_after_dequeue": -1}, "min_after_dequeue must be at least 0"),
        ({"batch_size": 0}, "batch_size must be at least 1"),
        ({"num_threads": 0}, "num_threads must be at least 1"),
        ({"seed": None}, "seed must be an integer"),
        ({"shapes": [[None, 3]]}, "fully defined"),
        ({"shapes": [[-1]]}, "at least 0"),
        ({"dataset": iter([1])}, "of type list_iterator"),
        ({"dataset": "data.tfrecord"}, "of type str"),
    ],
)
def test_bad_arguments_are_refused_at_once(options, message):
    with pytest.raises(jdi.ConfigError, match=message):
        batched(**options)


@pytest.mark.parametrize("size", [0, -1, 2.5, None])
def test_a_bad_buffer_size_is_refused(size):
    with pytest.raises(jdi.ConfigError, match="buffer_size"):
        buffered(5, size)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([{"a": np.zeros(2)}, {"a": np.zeros(3)}], {}, r"example 1\['a'\].*\(3,\).*\(2,\)"),
        ([1, 0.5], {}, "float64.*int64"),
        ([{"a": 1}, {"b": 1}], {}, "same fields"),
        ([{}], {}, "at least one array"),
        ([1], {"shapes": [2]}, r"shape \(\).*\(2,\)"),
        ([1], {"enqueue_many": True}, "first axis"),
        ([(np.zeros(2), np.zeros(1))], {"enqueue_many": True}, r"\[\(2,\), \(1,\)\]"),
    ],
)
def test_examples_that_cannot_be_batched_are_named(data, options, message):
    with pytest.raises(jdi.DataError, match=message):
        list(batched(data, **options))


def test_shapes_must_cover_the_example():
    with pytest.raises(jdi.ConfigError, match="each of the 2 arrays"):
        list(batched([(1, 2)], shapes=[[]]))
