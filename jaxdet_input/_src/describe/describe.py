"""Picks the describer for a dataset's type."""

from typing import Any

import grain

from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.describe.description import Description
from jaxdet_input._src.describe.grain_datasets import grain_stages
from jaxdet_input._src.describe.grain_loader import loader_stages
from jaxdet_input._src.describe.summary import summarize
from jaxdet_input._src.describe.tf_data import is_tf_dataset, tf_stages


def describe(dataset: Any) -> Description:
    """Tells whether and how a dataset is shuffled, repeated and batched, without iterating it.

    It reads how the dataset was built, lists its stages, and warns of orders of stages that are
    usually a mistake. It takes a `tf.data.Dataset` too, although this library never imports
    TensorFlow.

    A stage that it does not know, such as your own subclass or sampler, is named `unknown`. The
    size of a stream of files, or of a dataset after a filter, is not known, and no buffer is then
    called too small. In tf.data, `assert_cardinality` supplies the size. In Grain, a slice with a
    step counts as a shard.

    Args:
        dataset: A Grain `MapDataset`, `IterDataset` or `DataLoader`, or a `tf.data.Dataset`. For a
            `Pipeline`, the result is that of `Pipeline.describe`.

    Returns:
        A `Description`. Print it to read it.

    Raises:
        ConfigError: If `dataset` is none of these, such as an iterator over one.

    Examples:
        >>> import grain
        >>> jdi.describe(grain.MapDataset.range(100).shuffle(seed=1).repeat().batch(8))
        shuffled: yes
        repeated: yes
        batch size: 8
        stages:
          1. range(start=0, stop=100, step=1)  [100 elements]
          2. shuffle(seed=1)
          3. repeat(num_epochs=None, reseed_each_epoch=True)  [endless]
          4. batch(batch_size=8, drop_remainder=False)

        A shuffle that comes too late gets a warning.

        >>> late = jdi.describe(grain.MapDataset.range(100).batch(4).shuffle(seed=1))
        >>> print(late.warnings[0])  # doctest: +ELLIPSIS
        shuffle comes after a batch: it moves whole batches, whose members never change...
    """
    if isinstance(dataset, grain.MapDataset | grain.IterDataset):
        return summarize(grain_stages(dataset))
    if isinstance(dataset, grain.DataLoader):
        return summarize(loader_stages(dataset))
    if is_tf_dataset(dataset):
        return summarize(tf_stages(dataset))
    method = getattr(dataset, "describe", None)
    if callable(method) and isinstance(description := method(), Description):
        return description
    raise ConfigError(
        f"Cannot describe an object of type {type(dataset).__name__}. Pass a Pipeline, a Grain "
        "MapDataset, IterDataset or DataLoader, or a tf.data.Dataset: the dataset itself, not an "
        "iterator over it."
    )
