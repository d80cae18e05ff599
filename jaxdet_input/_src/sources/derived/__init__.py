"""Five functions make a source out of other sources, to mix, rebalance, filter or divide them.

| Function | A pipeline then draws |
|---|---|
| `mix` | From several sources, each in its share |
| `repeat_rare` | Images with rare classes more often |
| `drop_empty` | Only the records that have an object |
| `select` | Only the records that pass your own test |
| `split` | One part of the records, such as a validation set |

They take any source with random access, one another's results included. Which record comes next
still follows from the seed and the number of examples so far, so a run resumes on any number of
devices, and as quickly late in the run as early.

Examples:
    >>> labels = "demo/shapes.pbtxt"
    >>> first = jdi.open_source("demo/shapes.tfrecord-00000-of-00002", label_map=labels)
    >>> second = jdi.open_source("demo/shapes.tfrecord-00001-of-00002", label_map=labels)
    >>> balanced = jdi.repeat_rare(jdi.drop_empty(first), threshold=0.9)
    >>> busy = jdi.select(second, lambda example: len(example.boxes) >= 2)
    >>> source = jdi.mix([balanced, busy], weights=[3, 1])
    >>> len(source) == len(balanced) + len(busy)
    True

### Indices and order

Indexing the result gives each of its records once, one source after the other, and
`Batch.record_index` counts in the same way. Weights and repeats do not show there, since they
belong to the order in which a `Pipeline` draws. A wrapper class of your own around the result
therefore loses them. Wrap the sources that go in instead, or use a Grain `MapDataset`, which keeps
them.

### Epochs

With weights or repeats, an epoch has as many examples as one pass over every source has, repeats
included. `Pipeline.steps_per_epoch` and `num_epochs` count such epochs. A source with a large
weight is gone through more than once in an epoch, and one with a small weight carries on in the
next. `Pipeline.describe` reports this as `passes_per_epoch`.

The arguments of `Pipeline` that concern the order work as follows.

| Argument | With weights or repeats |
|---|---|
| `shuffle=False` | The shares hold. Each source comes in stored order, with its repeats last |
| `sample_1_of_n_examples` | Takes every n-th record of each source |
| `sampler` | Is refused, since a sampler would overrule the weights and repeats |

### Evaluation

To evaluate on several sources, use `mix` without weights and leave out `repeat_rare`, so that each
epoch has each record once. The eval split of a config does that by itself. A pipeline with
`shuffle=False` and `num_epochs=1` warns if its epoch does not have each record once.

### Saved states

A saved state identifies the sources, the records that were kept, the weights and the repeat
factors. If any of them differs, `BatchIterator.set_state` raises a `StateError`.

### The scan

`mix` and `split` read no record. `repeat_rare`, `drop_empty` and `select` scan the source when they
are called: they read the annotations of every record, and decode no image. A record that cannot be
read is kept, and raises its error or is skipped when the pipeline reaches it. Every host scans for
itself, and hosts that found different results refuse to start.

Record files hold their images, so a scan reads all their bytes. For such files, `repeat_rare` and
`drop_empty` therefore keep the result in the cache folder, beside the TFRecord indexes. On a pod,
point `JAXDET_INPUT_CACHE` into a bucket, and run `jaxdet-input describe CONFIG` once ahead of time.
`select` scans on every call, since it cannot tell whether a function is the same as last time.
"""
