"""A Grain `MapDataset` or `IterDataset` of `Example`s can be the source of a `Pipeline`.

Prefer a `MapDataset`. It has random access, so the shuffle is exact, and it also works with `mix`,
`split` and the like. An `IterDataset` is a sequential source, which can only be read from start to
end, and has the limits that are listed last.

### A `MapDataset` as a source

Leave out `shuffle`, `repeat` and sharding, which the pipeline does. `pipeline.source` is then the
dataset without the gaps that its filters leave, and `Batch.record_index` counts in that. Errors
still name the file and the record that an example came from.

Examples:
    >>> import grain
    >>> source = jdi.open_source("demo/shapes.tfrecord-*", label_map="demo/shapes.pbtxt")
    >>> dataset = grain.MapDataset.source(source)[:80].filter(lambda each: len(each.boxes) > 1)
    >>> pipeline = jdi.Pipeline(dataset, batch_size=8, resize=ops.FixedShapeResizer(64, 64))
    >>> len(pipeline.source), pipeline.source.label_map.names
    (59, ('circle', 'square', 'triangle'))

Grain's stages behave as follows in a pipeline.

- **Slices, `map` and `map_with_index`** work as in Grain. A function gets every field of the
  example, with the image still encoded.
- **`filter`** is asked once about each record, when the dataset is first used, so that epochs have
  a known length. The answers are kept as long as the dataset object lives. Every host asks for
  itself, and a record that cannot be read is kept.
- **`random_map`** draws anew in each epoch, as it would under Grain's `repeat`. With weights or
  repeats, and for the further images that an op such as `ops.Mosaic` reads, it draws anew each time
  that a record comes. It cannot come before a `filter`, or be used with `cache_mb`.
- **`concatenate` and Grain's own mix** keep a label map only if all their sources share it. To
  match classes by name, use this library's `mix`.
- **Any other class of dataset** is read as it is, without its gaps. It has no label map. A
  `random_map` within it draws the same in every epoch, which gives a warning.

The dataset inherits three things from the source that it wraps.

- **The label map** holds unless a sample of 64 records shows that a function changes labels, which
  is logged. Functions may drop, add and move objects. To decide for yourself, set the attribute
  `label_map` on any stage, to a `LabelMap` or to None.
- **The ids** hold unless that sample shows that a function gives other ids. `source_ids` then runs
  the functions to find them.
- **Weights and repeat factors** hold for the records that are left, which are then numbered source
  by source. As for the mix itself, `sampler` is refused. Joining such a source to others in Grain
  loses the weights and repeats, with a warning.

A saved state identifies the dataset by 64 sampled examples, and by the records that its filters
kept. Earlier releases lost the weights of a wrapped mix, and so drew another order. Their states
are refused, with a message that says how to go on from their position.

### An `IterDataset` as a source

The dataset must be one epoch, or have no end. It must give the same examples on every host and
again after `set_state`, so do not shard it. Its state must consist of JSON values.

Examples:
    >>> source = jdi.open_source("demo/shapes.tfrecord-*", label_map="demo/shapes.pbtxt")
    >>> stream = jdi.shuffle_buffer(source, 20, seed=0).filter(lambda each: len(each.boxes) > 1)
    >>> pipeline = jdi.Pipeline(stream, batch_size=8, resize=ops.FixedShapeResizer(64, 64))
    >>> with pipeline.host_batches() as batches:
    ...     first, state, second = next(batches), batches.get_state(), next(batches)
    >>> with pipeline.host_batches() as batches:
    ...     batches.set_state(state)
    ...     np.array_equal(next(batches).image, second.image)
    True

- **The order** is the dataset's own, unless `shuffle` is true and `shuffle_buffer_size` adds a
  buffer. If `shuffle` is true and nothing shuffles, a warning is logged.
- **Each epoch is a new iterator.** A `shuffle_buffer` in the dataset has the order of that epoch,
  however often you iterated the dataset before. Grain's `shuffle` and `random_map` start over and
  so do the same in every epoch, which is logged. Repeat before them, or move random steps to
  `host_ops`.
- **Shuffle after Grain's interleave.** A `shuffle_buffer` within an interleave is refused. If a
  function makes the inner datasets, the buffer cannot be seen, and has one order for all epochs.
- **The label map** is that of the sources within the dataset, under the same rule as for a
  `MapDataset`. If a function makes the inner datasets, set `label_map` on the dataset yourself.
- **The weights and repeats** of a source within the dataset are lost, with a warning.
- **`Batch.record_index`** is an example's place in its epoch, before the pipeline's own buffer.
  There is no `source_ids`, so carry ids as `extras`.
- **An exception of the dataset** is never skipped. The next call of `next` tries the same batch
  again.

### What differs without random access

This section holds for every sequential source: an `IterDataset`, compressed TFRecords and
compressed tar shards. A run on such a source still resumes with the same batches on any number of
hosts, but its shuffle goes through a buffer and is not exact.

Every host reads the whole stream, and decodes only its own images of each batch. The speed of one
reader therefore limits a pod, however many hosts it has. For a large run, `convert` the data.

These need random access, and raise a `ConfigError` that names them.

- The arguments `buckets`, `cache_mb` and `sampler` of `Pipeline`.
- Ops that read further records, such as `ops.Mosaic`, and schedules that count epochs.
- `Pipeline.steps_per_epoch`, `Pipeline.epoch`, and `Pipeline.batch_at` after the first batch.
- `mix`, `split`, `select`, `drop_empty`, `repeat_rare` and `tile`.

These work differently.

- **The saved state** includes the stream's own. A restore refills the buffer, as `shuffle_buffer`
  describes, and unpacks each open file up to its place.
- **Memory** holds the buffer, and this host's records of up to `prefetch + 2` batches. Records of
  compressed files wait there unparsed. Each open file adds about 1.6 MB, or more from a bucket,
  which is read 2 MiB at a time.
- **The default `canvas` and the room for objects** follow from the first 64 examples. Set `canvas`
  if later images are larger.
- **`sample_1_of_n_examples`** takes every n-th example after the shuffle, so the subset changes
  from epoch to epoch.
- **`max_skipped_share`** is judged by each host on the records that it has met, up to 1,024 at a
  time, with an allowance for chance.
"""
