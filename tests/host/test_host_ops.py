"""Users' own steps on the host."""

import dataclasses
import functools

import grain
import jax
import numpy as np
import pytest
from bucketing import bucketed
from helpers import (
    assert_same,
    encode,
    examples,
    over,
    record,
    small_pipeline,
    write_tfrecord,
)
from streaming import raws, state_after, stream_of

import jaxdet_input as jdi
from jaxdet_input import ops

DRAW = {"draw": jax.ShapeDtypeStruct((), np.int32)}


class Stamp(grain.transforms.RandomMap):
    """Paints a random level into a corner, and notes it."""

    def __init__(self, most=256):
        self.most, self.calls = most, 0

    def random_map(self, example, rng):
        self.calls += 1
        image, level = jdi.decode_image(example.image), rng.integers(self.most)
        image[0, 0] = level
        return dataclasses.replace(example, image=image, image_extras={"draw": level})


@dataclasses.dataclass(frozen=True)
class KeepFirst(grain.transforms.Map):
    count: int = 1

    def map(self, example):
        kept = slice(self.count)
        return dataclasses.replace(example, boxes=example.boxes[kept], labels=example.labels[kept])


def stamped(source=None, **arguments):
    return small_pipeline(source, **{"host_ops": [Stamp()], "extras": DRAW} | arguments)


def draws(batches):
    return [level for raw in batches for level in raw.per_image["extras.draw"].tolist()]


def test_draws_follow_from_the_seed_and_the_position():
    found = draws(batches := raws(stamped(examples(8), shuffle=False), 4))
    assert found == [level for raw in batches for level in raw.image[:, 0, 0, 0].tolist()]
    assert found[:4] == [222, 132, 55, 52]  # Batches depend on it.
    assert found[:8] != found[8:16]
    assert draws(raws(stamped(batch_size=2, num_threads=5), 16)) == found
    assert draws(raws(stamped(stream_of(20), shuffle=False), 4)) == found
    assert draws(raws(stamped(host_ops=[KeepFirst(), Stamp()]), 4)) == found
    assert draws(raws(stamped(host_ops=[Stamp(), Stamp()]), 4)) != found
    assert draws(raws(stamped(seed=1), 4)) != found


@pytest.mark.parametrize("loading", [{}, {"num_workers": 1}, {"num_readers": 3}])
def test_a_run_resumes_with_the_same_batches(loading):
    arguments = {"augment": [ops.MixUp()], "host_ops": [KeepFirst(2), Stamp(), lambda each: each]}
    expected = raws(stamped(**arguments), 6)
    assert not np.array_equal(*(draws([raw]) for raw in (expected[0], expected[0].inputs[0])))
    state = state_after(stamped(**arguments), 2)
    assert_same(raws(stamped(**arguments, **loading), 4, state), expected[2:])


def test_the_ops_reach_the_devices_in_every_layout():
    pipeline = stamped()
    expected = draws(raws(pipeline, 1))
    for layout in ({}, {"layout": "pmap"}, {"microbatches": 2}):
        with pipeline.iterate(over(2), **layout) as batches:
            assert sorted(np.ravel(next(batches).extras["draw"])) == sorted(expected)


def test_functions_are_ops_and_see_the_encoded_image_with_every_field(tmp_path):
    path = write_tfrecord(tmp_path / "a.record", [record(camera=[7])] * 8)

    def relabel(example, rng, offset):
        assert isinstance(example.image, bytes)
        labels = (
            example.labels * 0 + example.image_extras["image/camera"] + offset + rng.integers(1)
        )
        return dataclasses.replace(example, labels=labels)

    pipeline = small_pipeline(jdi.open_source(path), host_ops=functools.partial(relabel, offset=1))
    assert raws(pipeline, 1)[0].objects["labels"][:, :3].tolist() == [[8] * 3] * 8


def test_an_op_that_writes_into_its_example_leaves_the_source_alone():
    def erase(example):
        example.image[:] //= 2
        example.labels[:] = example.labels[::-1].copy()
        return example

    source = examples(8)
    first, second = raws(small_pipeline(source, host_ops=[erase], shuffle=False), 2)
    assert (first.image.max(), second.image.max(), source[0].image.max()) == (127, 127, 255)
    assert second.objects["labels"][0, :3].tolist() == [2, 1, 0]


def test_the_canvas_and_the_slots_have_room_for_what_the_ops_make():
    def enlarge(example):
        boxes, labels = np.tile(example.boxes, (100, 1)), np.tile(example.labels, 100)
        return jdi.Example(np.zeros((200, 90, 3), np.uint8), boxes, labels)

    with small_pipeline(host_ops=[enlarge], max_boxes=300).host_batches() as batches:
        raw = next(batches)
        assert not any(batches.counts.values())
    assert (raw.true_shape[0].tolist(), raw.objects["valid"][0].sum()) == ([200, 90], 300)


def test_a_partner_that_needs_objects_is_judged_after_the_ops():
    def label(example):
        return dataclasses.replace(example, boxes=[[0, 0, 1, 1]], labels=[0])

    source = [jdi.Example(each.image) for each in examples(8)]
    labelled = small_pipeline(list(map(label, source)), augment=[ops.MixUp()])
    looked_up = dataclasses.replace(labelled, source=source, host_ops=[label])
    assert_same(raws(looked_up, 2), raws(labelled, 2))


def failing(error):
    def look_up(example):
        if example.source_id == "image-71":  # It is not in the sample.
            raise error
        return example

    return small_pipeline(examples(200), host_ops=[look_up], shuffle=False)


@pytest.mark.parametrize("workers", [0, 1])
def test_an_exception_names_the_op_and_the_record_and_keeps_the_position(workers):
    pipeline = dataclasses.replace(failing(KeyError(5)), num_workers=workers, on_error="skip")
    with pipeline.host_batches() as batches:
        message = (
            r"host op look_up raised KeyError\(5\) on record 71 of the source, image 'image-71'"
        )
        with pytest.raises(RuntimeError, match=message):
            list(batches)
        assert batches.position == 64


def test_an_op_marks_a_bad_record_with_a_data_error():
    pipeline = failing(jdi.DataError("no caption."))
    with pytest.raises(jdi.DataError, match=r"record 71 .*in the host op look_up: no caption"):
        raws(pipeline)
    last = raws(dataclasses.replace(pipeline, on_error="skip"), 9)[-1]
    assert last.example_mask.tolist() == [True] * 7 + [False]
    with pytest.raises(RuntimeError, match="StopIteration"):
        raws(failing(StopIteration()))


def test_an_op_must_return_an_example():
    with pytest.raises(jdi.ConfigError, match=r"record 0 .*host op <lambda> returned a NoneType"):
        raws(small_pipeline(host_ops=[lambda example: None]), 1)


class Small(grain.transforms.Filter):
    def filter(self, example):
        return True


@pytest.mark.parametrize(
    ("op", "hint"),
    [
        (Small(), "filter the source"),
        (ops.RandomHorizontalFlip(), "goes in `augment`"),
        (Stamp, r"Make an instance: Stamp\(\)"),
        (lambda example, rng, table: example, "functools.partial"),
        ("flip", "but got str"),
    ],
)
def test_what_is_no_host_op_is_refused(op, hint):
    with pytest.raises(jdi.ConfigError, match=hint):
        small_pipeline(host_ops=[op])


def test_the_cache_keeps_the_result_of_a_map_and_refuses_a_random_one():
    calls = []
    pipeline = small_pipeline(
        examples(8), host_ops=[lambda each: calls.append(0) or each, KeepFirst()], cache_mb=8
    )
    expected = raws(dataclasses.replace(pipeline, cache_mb=0), 3)
    raws(pipeline, 1)
    calls.clear()
    assert_same(raws(pipeline, 3), expected)
    assert not calls
    with pytest.raises(jdi.ConfigError, match="host op Stamp would draw once for all epochs"):
        stamped(cache_mb=8)


def test_buckets_take_ops_that_keep_the_size_and_refuse_others():
    plain, painted = (raws(bucketed(host_ops=each), 2) for each in ([], [Stamp()]))
    assert_same([raw.record_index for raw in painted], [raw.record_index for raw in plain])

    def crop(example):
        return dataclasses.replace(example, image=jdi.decode_image(example.image)[:5])

    with pytest.raises(jdi.ConfigError, match=r"host op crop changed the image's size.*buckets"):
        raws(bucketed(host_ops=[crop]), 1)


def test_a_resume_warns_of_other_ops_and_other_numbers_but_not_of_counters():
    op = Stamp()
    state = state_after(stamped(host_ops=[op]), 1)
    assert op.calls and raws(stamped(host_ops=[op]), 1, state)
    with pytest.warns(UserWarning, match="numbers that host_ops were made with"):
        raws(stamped(host_ops=[Stamp(most=9)]), 1, state)
    with pytest.warns(UserWarning, match="the ops, the class names or other settings"):
        raws(stamped(host_ops=[op, KeepFirst()]), 1, state)


def test_describe_shows_them_before_decoding():
    stages = [str(stage) for stage in stamped(host_ops=[KeepFirst(), Stamp()]).describe().stages]
    assert stages[3:5] == [
        "host_op(name='KeepFirst', random=False)",
        "host_op(name='Stamp', random=True)",
    ]
    assert stages[5].startswith("decode")


def test_yaml_names_imported_classes_and_eval_takes_those_that_draw_nothing(tmp_path):
    write_tfrecord(tmp_path / "a.record", map(record, range(8)))
    text = "source: a.record\nbatch_size: 8\nresize: fixed_shape_resizer\nhost_ops: "
    (path := tmp_path / "a.yaml").write_text(text + "[stamp, keep_first: {count: 2}]")
    assert list(map(type, jdi.Pipeline.from_config(path).host_ops)) == [Stamp, KeepFirst]
    assert jdi.Pipeline.from_config(path, "eval").host_ops == (KeepFirst(2),)
    for entries, message in [
        ("[os.system]", "line 4: Unknown host op 'os.system'.*Import the module"),
        ("[keep_first: {cuont: 2}]", "keep_first: .*'cuont'"),
        ("[keep_first: 2]", "a name with its arguments"),
        ("stamp", "put a dash"),
    ]:
        path.write_text(text + entries)
        with pytest.raises(jdi.ConfigError, match=message):
            jdi.Pipeline.from_config(path)


def test_decode_image_gives_the_pipelines_pixels_to_write_into():
    pixels = examples(1)[0].image
    for stored in (pixels, encode(pixels), encode(pixels, "JPEG"), encode(pixels[..., 0])):
        decoded = jdi.decode_image(stored)
        (raw,) = raws(small_pipeline([jdi.Example(stored)], batch_size=1), 1)
        assert_same(decoded, raw.image[0, : len(pixels), : pixels.shape[1]])
        assert decoded.flags.writeable and not np.shares_memory(decoded, pixels)
    with pytest.raises(jdi.DataError):
        jdi.decode_image(b"no image")


def test_a_generator_is_passed_to_an_optional_or_a_keyword_rng():
    def optional(example, rng=None):
        return Stamp().random_map(example, np.random.default_rng(rng))

    expected = draws(raws(stamped(), 2))
    for op in (optional, lambda example, *, rng: optional(example, rng)):
        assert draws(raws(stamped(host_ops=[op]), 2)) == expected


@pytest.mark.parametrize(
    "make",
    [
        lambda number: lambda example: number and example,
        lambda number: lambda example, *, scale=number: example,
        lambda number: functools.partial(lambda example, limits: example, limits=[0, number]),
    ],
)
def test_a_resume_knows_the_numbers_of_functions(make):
    state = state_after(small_pipeline(host_ops=[make(1)]), 1)
    assert raws(small_pipeline(host_ops=[make(1)]), 1, state)
    with pytest.warns(UserWarning, match="numbers that host_ops were made with"):
        raws(small_pipeline(host_ops=[make(2)]), 1, state)
