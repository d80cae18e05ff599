"""A dataset of TensorFlow Datasets (TFDS) is read from the files that TFDS has prepared.

The dataset must already be prepared, as ArrayRecord or TFRecord. Nothing is downloaded, and
TensorFlow is not imported.

| Path | What is opened |
|---|---|
| `tfds:coco/2017` | The newest version in `$TFDS_DATA_DIR`, by default `~/tensorflow_datasets` |
| `tfds:coco/2017:1.1.0` | That version |
| A folder | The dataset, config or version in it |
| A builder | Its `data_dir` |
| A `tfds.data_source` | Its files and its split. Its `decoders` do not apply |

A `Pipeline` also takes a `tfds.data_source` directly. The records come in the order of the shards.
An example's `source_id` is its `image/id`, or else its file name.

### TFDS's splits

`split=` may be any of TFDS's slices, such as `"train[:80%]+validation"`, `"train[100:200]"`,
`"all"` or a result of `tfds.even_splits`. TFDS's own code picks the records, so they are the same
as those of `tfds.load`. Do not slice by process, because a pipeline divides each batch among the
hosts itself.

### What is read of TFDS

The dataset needs an `Image` and a `BBoxFeature`. Labels, areas, the flags `is_crowd`,
`is_difficult` and `is_group_of`, and LVIS's masks and image-level labels are read if it has them.
Its other numbers and its UTF-8 text become extras under their keys. TFDS counts KITTI's y axis
upwards, which is turned back.

The labels are TFDS's own. `LabelMap.to_ids` gives the category ids for `coco` and `lvis`, and for
other datasets the label itself.
"""
