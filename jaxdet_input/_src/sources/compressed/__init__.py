"""Compressed TFRecords and tar shards can only be read from start to end.

`open_source` recognises TFRecords under gzip or zlib, and tar shards under gzip, by their content.
Plain files may be among them. Other compressions are not read.

The source is then a Grain `IterDataset`, which has no length and cannot be indexed. A `Pipeline`
takes it, but its shuffle goes through a buffer and is not exact, and every host reads all of the
data. So for a large run, `convert` the files, which gives them random access. `open_source` logs
the command that does so.

Examples:
    >>> import gzip
    >>> from pathlib import Path
    >>> for file in Path("demo").glob("shapes.tfrecord-*"):
    ...     _ = Path(f"{file.name}.gz").write_bytes(gzip.compress(file.read_bytes()))
    >>> source = jdi.open_source("shapes.tfrecord-*.gz", label_map="demo/shapes.pbtxt")
    >>> resize = ops.FixedShapeResizer(64, 64)
    >>> pipeline = jdi.Pipeline(source, batch_size=8, resize=resize, shuffle_buffer_size=50)
    >>> with pipeline.host_batches() as batches:
    ...     ids = source.source_ids(next(batches).record_index)
    >>> len(set(ids))
    8

### The order of compressed records

Much as in the TensorFlow Object Detection API, each epoch takes the files in a new order, reads 16
of them in turns, and draws from a buffer of `shuffle_buffer_size` records, by default 2,048. Unlike
there, the buffer empties at the end of an epoch, so each epoch has each record once. With
`shuffle=False`, the files come one after the other.

Record `n` of file `k`, among `F` files, has the `record_index` `n * F + k`. To turn that into an
image id, `source.source_ids` reads the whole file, once, when it first needs it.

### Limits of compressed files

- A truncated or corrupt TFRecord file is an error only when the reader gets there, and
  `on_error="skip"` does not skip it. `check` finds such damage beforehand.
- A file whose size or time has changed since it was opened is such an error too.
- An iterator's state identifies each TFRecord file by its first record and by the checksum at its
  end.
- Tar shards are read once for their classes when they are first opened. The members of each sample
  must follow one another.
"""
