"""The limit on the share of records that `on_error="skip"` passes over."""

import dataclasses
import itertools

import grain
import numpy as np
import pytest
from helpers import encode, over, small_pipeline

import jaxdet_input as jdi

PIXELS = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
JPEG = encode(PIXELS, "JPEG")
GOOD = jdi.Example(PIXELS, [[0, 0, 1, 1]], [0])
CUT = dataclasses.replace(GOOD, image=JPEG[:-200])  # Only decoding finds it.
IN_PIXELS = dataclasses.replace(GOOD, boxes=[[1, 2, 30, 31]])


def skipping(source, **arguments):
    return small_pipeline(source, on_error="skip", num_threads=1, **arguments)


def skipped_in(batches, steps):
    return sum(int((~raw.example_mask).sum()) for raw in itertools.islice(batches, steps))


def test_the_error_names_each_cause_and_the_remedy():
    faults = [CUT] * 9 + [IN_PIXELS] * 4
    source = [dataclasses.replace(e, source_id=f"im {i}") for i, e in enumerate(faults)]
    with pytest.raises(jdi.DataError) as caught:
        skipping(source + [GOOD] * 7).host_batches()
    first, cut, in_pixels, remedy = str(caught.value).splitlines()
    assert first == "13 of 20 records are bad (65.0%), but max_skipped_share is 0.25:"
    assert cut.startswith("  9 like record 0 of the source, image 'im 0'")
    assert "truncated" in cut
    assert in_pixels.startswith("  4 like record 9 ")
    assert "looks like pixels" in in_pixels
    assert "raise max_skipped_share" in remedy


@pytest.mark.parametrize(
    ("size", "share", "most"), [(2, 0.25, 1), (20, 0.25, 5), (200, 0.05, 10), (8, 1e-9, 1)]
)
def test_the_limit_is_exact_on_small_data(size, share, most):
    def pipeline(bad):
        return skipping([CUT] * bad + [GOOD] * (size - bad), max_skipped_share=share)

    with pipeline(most).host_batches() as batches:
        assert skipped_in(batches, size // 2) == 4 * most  # Four epochs.
    with pytest.raises(jdi.DataError, match=f"{most + 1} of {size} records are bad"):
        pipeline(most + 1).host_batches()


def test_a_share_of_1_turns_the_limit_off():
    with skipping([CUT] * 7 + [GOOD], max_skipped_share=1).host_batches() as batches:
        assert skipped_in(batches, 3) == 21
    with pytest.raises(jdi.ConfigError, match="max_skipped_share must be above 0 and at most 1"):
        skipping([GOOD], max_skipped_share=25)


def test_a_bad_stretch_at_the_start_of_good_data_passes():
    pipeline = skipping([IN_PIXELS] * 400 + [GOOD] * 9600, shuffle=False, batch_size=128)
    with pipeline.host_batches() as batches:
        assert skipped_in(batches, 9) == 400


def test_every_host_refuses_alike_before_its_first_batch():
    source = [GOOD] * 50_000 + [IN_PIXELS] * 50_000
    messages = set()
    for seed, devices in [(0, 1), (1, 8)]:
        with pytest.raises(jdi.DataError, match="512 of 1024 sampled records") as caught:
            skipping(source, seed=seed, shuffle=bool(seed)).iterate(over(devices))
        messages.add(str(caught.value))
    assert len(messages) == 1


def test_data_that_breaks_during_a_run_fails_and_keeps_the_position():
    source = [GOOD] * 32
    with skipping(source).host_batches() as batches:
        assert skipped_in(batches, 20) == 0
        source[:] = [CUT] * 32
        with pytest.raises(jdi.DataError, match="32 of 32 records are bad"):
            skipped_in(batches, 12)
        state, counts = batches.get_state(), batches.counts
        with pytest.raises(jdi.DataError, match="32 of 32 records are bad"):
            next(batches)
        assert (batches.get_state(), batches.counts) == (state, counts)
        source[:] = [GOOD] * 32
        assert next(batches).example_mask.all()
        assert batches.get_state()["position"] == state["position"] + 8


def test_records_that_the_stream_leaves_out_do_not_count():
    source = [GOOD, CUT] * 8
    sampler = [grain.RecordMetadata(index=i, record_key=2 * i) for i in range(8)]
    for arguments in ({"sample_1_of_n_examples": 2}, {"sampler": sampler}):
        with skipping(source, **arguments).host_batches() as batches:
            assert next(batches).example_mask.all()


def test_a_state_does_not_depend_on_the_limit():
    states = [skipping([GOOD], max_skipped_share=s).host_batches().get_state() for s in (0.25, 0.5)]
    assert states[0] == states[1]
