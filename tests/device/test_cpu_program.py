"""What makes the device program cheap on a CPU, as the compiler reports it."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import small_pipeline
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from jaxdet_input import ops
from jaxdet_input._src.device.program import Program

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="reads a CPU's program")

ROWS, SIDE = 8, 96


def compiled_with(*augment, gray=False, **arguments):
    resize = ops.FixedShapeResizer(SIDE, SIDE, convert_to_grayscale=gray)
    arguments |= {"resize": resize, "dtype": jnp.bfloat16, "canvas": (80, 80)}
    pipeline = small_pipeline(augment=augment, **arguments)
    sharding = NamedSharding(Mesh(np.array(jax.devices()[:1]), "batch"), P("batch"))
    with pipeline.iterate(sharding, transform=False) as batches:
        return pipeline._program._jitted.lower(next(batches), sharding).compile()


@pytest.fixture(scope="module")
def with_contrast():
    return compiled_with(ops.RandomAdjustContrast())


def test_a_recipe_that_reads_no_pixels_writes_its_output_in_one_pass():
    compiled = compiled_with(ops.RandomHorizontalFlip(), ops.RandomScaleCropAndPadToSquare(SIDE))
    assert not re.search(rf"\[{ROWS},{SIDE},{SIDE},3\]\S* dynamic-update-slice", compiled.as_text())
    assert compiled.memory_analysis().temp_size_in_bytes < ROWS * SIDE * SIDE * 3


def test_pixels_that_are_used_twice_take_less_memory_row_by_row(monkeypatch):
    chosen = compiled_with(gray=True).memory_analysis()
    monkeypatch.setattr(Program, "_is_one_pass", lambda self, raw: True)
    assert chosen.temp_size_in_bytes < compiled_with(gray=True).memory_analysis().temp_size_in_bytes


def test_a_second_render_keeps_the_loop_over_rows():
    text = compiled_with(retain_original_image=True).as_text()
    assert re.search(rf"\[{ROWS},{SIDE},{SIDE},3\]\S* dynamic-update-slice", text)


def test_colours_change_one_row_at_a_time(with_contrast):
    assert "f32[80,80,3]" in with_contrast.as_text()
    assert f"f32[{ROWS},80,80,3]" not in with_contrast.as_text()


def test_writing_a_row_of_bfloat16_does_not_convert_the_batch(with_contrast):
    assert f"bf16[{ROWS},{SIDE},{SIDE},3]" in with_contrast.as_text()
    assert f"f32[{ROWS},{SIDE},{SIDE},3]" not in with_contrast.as_text()


def test_colours_are_not_computed_anew_for_each_tap(with_contrast):
    gathers = [text for text in with_contrast.as_text().split("\n\n") if " gather(" in text]
    assert "f32[80,80,3]" in "".join(gathers)
    assert not re.search(r"\[80,80,3\]\S* (add|multiply|clamp)\(", "".join(gathers))
