"""Tiny sources for the tests of mixing and rebalancing."""

import itertools

import numpy as np
from helpers import small_pipeline

import jaxdet_input as jdi

PIXELS = np.zeros((4, 4, 3), np.uint8)


def example(labels=(0,), source_id="", image=PIXELS, **fields):
    return jdi.Example(image, [[0, 0, 1, 1]] * len(labels), labels, source_id=source_id, **fields)


class Named(list):
    """A user's own source with a label map, which counts its reads."""

    def __init__(self, examples, label_map=None):
        super().__init__(examples)
        self.label_map = jdi.LabelMap(label_map) if isinstance(label_map, tuple) else label_map
        self.reads = 0

    def __getitem__(self, index):
        self.reads += 1
        return super().__getitem__(index)


def letters(letter, count):
    return Named([example(source_id=f"{letter}{index}") for index in range(count)])


def long_tailed():
    """Class 0 is in 90 of 100 records, class 1 in 9, class 2 in 2, and five records are empty."""
    labels = [[2], [0, 2, 2], *[[1]] * 4, *[[0, 1]] * 5, *[[0]] * 84, *[[]] * 5]
    return Named([example(own, f"r{index}") for index, own in enumerate(labels)])


def drawn(source, count, start=0, **arguments):
    """The records at `count` positions, without loading them."""
    return small_pipeline(source, **arguments)._order.records(start + np.arange(count))


def loaded(pipeline, steps=None):
    """The records of the first batches, without padding."""
    with pipeline.host_batches() as batches:
        indices = np.concatenate([raw.record_index for raw in itertools.islice(batches, steps)])
    return indices[indices >= 0]
