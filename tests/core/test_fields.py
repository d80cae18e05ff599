"""Every plain field of the table goes the whole way, so a new row is tested with no new test."""

import dataclasses

import numpy as np
import pytest
from converting import convert
from helpers import encode, over, painted, small_pipeline, take

import jaxdet_input as jdi
from jaxdet_input import ops
from jaxdet_input._src.core.example import plain_values
from jaxdet_input._src.core.fields import FIELDS, OPTIONAL_FIELDS, PLAIN_FIELDS, STORED_FIELDS

pytestmark = pytest.mark.xdist_group("fields")
every_stored_field = pytest.mark.parametrize("field", STORED_FIELDS, ids=lambda field: field.name)


def names_of(cls):
    return {field.name for field in dataclasses.fields(cls)}


def value_of(field, numbers):
    """What the object or image with each of these numbers holds. It differs between fields."""
    values = (np.asarray(numbers) + FIELDS.index(field)) % (2 if field.dtype is np.bool_ else 97)
    return np.multiply.outer(values, np.ones(field.shape)).astype(field.dtype)


def numbered(index):
    """Object `k` has the number `3 * index + k`, which is also its label."""
    example, labels = painted(index), 3 * index + np.arange(3)
    fields = {f.name: value_of(f, labels if f.per == "object" else index) for f in STORED_FIELDS}
    return dataclasses.replace(example, image=encode(example.image), labels=labels, **fields)


@pytest.fixture(scope="module")
def second_epoch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fields") / "converted"
    label_map = jdi.LabelMap(tuple(map(str, range(24))))
    assert convert(str(folder), [*map(numbered, range(8))], label_map) == 0
    asked = {OPTIONAL_FIELDS[field.group]: True for field in STORED_FIELDS if field.group}
    options = {"augment": [ops.Mosaic(32)], "max_boxes": 16, "cache_mb": 8, "num_workers": 1}
    pipeline = small_pipeline(jdi.open_source(folder), **options, **asked)
    with pipeline.iterate(over(1)) as batches:
        return take(batches, 4)[-1]


def test_the_table_agrees_with_example_batch_and_pipeline():
    assert {field.name for field in PLAIN_FIELDS} <= names_of(jdi.Example)
    assert {field.name for field in FIELDS if field.in_batch} <= names_of(jdi.Batch)
    assert {field.group for field in FIELDS} - {None} <= OPTIONAL_FIELDS.keys()
    assert {*OPTIONAL_FIELDS.values()} <= names_of(jdi.Pipeline)
    assert len({field.key for field in STORED_FIELDS}) == len(STORED_FIELDS)


@every_stored_field
def test_a_field_survives_convert_workers_the_cache_and_mosaic(field, second_epoch):
    batch, found = second_epoch, getattr(second_epoch, field.name)
    assert found.dtype == field.dtype
    assert (batch.labels // 3 != batch.record_index[:, None])[batch.valid].any()  # Of partners.
    if field.per == "image":
        np.testing.assert_array_equal(found, value_of(field, batch.record_index))
    else:
        expected = value_of(field, batch.labels[batch.valid])
        np.testing.assert_array_equal(found[batch.valid], expected)
        assert (found[~batch.valid] == field.empty).all()


@every_stored_field
def test_a_field_of_the_wrong_shape_is_named(field):
    with pytest.raises(jdi.DataError, match=rf"{field.name} has shape \[7, 7\]"):
        plain_values(jdi.Example(b"", [[0, 0, 1, 1]], [0], **{field.name: np.zeros((7, 7))}), field)
