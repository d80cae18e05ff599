"""Hugging Face data and tar shards are read row by row, by the usual names of their columns.

Parquet files, `metadata.jsonl`, a `datasets.Dataset` and tar shards all hold *rows*, each of which
is one image with its annotations, and they say little about what is in those. `open_source` finds
the image and the objects by the names of their columns, and `parse=` reads any other layout.

Give the files, or a folder that has them at most three levels down. The records come in the order
of the files and of their rows. An example's `source_id` is the row's `image_id`. Without one, it is
the first that there is of the tar sample's key, `file_name`, `id`, the name of the image's file and
the record's index.

Examples:
    >>> import json
    >>> from pathlib import Path
    >>> from PIL import Image
    >>> Path("photos/train").mkdir(parents=True)
    >>> Image.new("RGB", (200, 100)).save("photos/train/rex.jpg")
    >>> objects = {"bbox": [[50, 25, 100, 75]], "category": ["dog"]}
    >>> row = {"file_name": "rex.jpg", "objects": objects}
    >>> _ = Path("photos/train/metadata.jsonl").write_text(json.dumps(row))
    >>> source = jdi.open_source("photos", split="train")
    >>> source.label_map.names, source[0].boxes.tolist()
    (('dog',), [[0.25, 0.25, 1.0, 0.75]])

    With `parse=`, you make each example yourself.

    >>> def parse_row(row):
    ...     x, y, width, height = row["objects"]["bbox"][0]
    ...     box = [y / 100, x / 200, (y + height) / 100, (x + width) / 200]
    ...     return jdi.Example(row["image"]["bytes"], [box], [0], source_id=row["file_name"])
    >>> source = jdi.open_source("photos", parse=parse_row, label_map=["pet"])
    >>> source.label_map.names, source[0].boxes.tolist()
    (('pet',), [[0.25, 0.25, 1.0, 0.75]])

### Hugging Face

Nothing is downloaded. Fetch a repository with
`hf download --repo-type dataset NAME --local-dir FOLDER`, or load it with `datasets`.

- **Parquet files** need pyarrow, which the extra `arrow` installs. They are read through a copy in
  the cache folder.
- **An `imagefolder`** is read in place. Each line of its `metadata.jsonl` is a row, and an image
  without a line is no record. `file_name` is relative to that file's folder, or to `images=`.
- **A `datasets.Dataset`** is read in place, and a `Pipeline` also takes it directly. Pass a
  `DatasetDict` with `split=`. For a folder that `save_to_disk` wrote, pass what `load_from_disk`
  returns. Its `.select()`, `.filter()`, `.shuffle()` and `.map()` all apply. A `.with_transform()`
  does not, and gives a warning.

The splits are those in the `configs` of the dataset card, which is the repository's `README.md`, or
else words in the files' names. If there is just one `metadata.jsonl`, the folders of its images,
such as `train/`, divide it. If several configs have files in the folder, the default one is read.
If none is the default, name the folder or the files of one.

**The copy of Parquet files.** Reading one row of a Parquet file costs a whole row group, so each
file of the split is copied once, with a progress bar. That takes about as much room as the files,
which is checked first. The copy is always local: if `JAXDET_INPUT_CACHE` is in a bucket, it goes to
the default cache folder. Every host makes its own copy, which its processes share, so for a pod
`convert` the data once instead. A copy is replaced when its file's size or time changes. Nothing
else removes it, so delete the `*.rows` files of data that you no longer use.

### Tar shards

A row of a tar shard is a WebDataset *sample*: the members whose names agree up to the first dot,
such as `0042.jpg` and `0042.json`. The `.json` has the columns that are described below, or is a
list of objects. In shards without such JSON, the objects are YOLO rows in the `.txt`. A sample with
neither has no objects.

Shards are read in place, with one request for a sample, and no member is written to disk. The first
opening reads each shard to index it. Hidden files and a `README` are passed over. So are symbolic
links and sparse files, with a warning. Shards under gzip can only be read in sequence.

### The columns of a row

The objects are in the column `objects` or `annotations`, as a struct of lists, a list of structs,
or the JSON text of either. Otherwise they are columns of the row itself, or else they are in the
only struct that has boxes, such as `faces`.

| Content | Column |
|---|---|
| The image | `image`, `jpg`, `jpeg`, `webp`, `png`, `img`, or the only other image |
| The image's file, in place of the image | `file_name` |
| The image's id | `image_id` |
| The declared size | `width` and `height`, or `image_width` and `image_height` |
| Box | `bbox`, `bboxes`, `boxes` or `box`; or `xmin`, `ymin`, `xmax` and `ymax` |
| Class | `category`, `label`, `class`, `class_label`, or their plurals |
| Class, as an id | `category_id`, `class_id`, `label_id`, or their plurals |
| The name beside a class number | `category_name`, `class_name`, `label_name`, `name` |
| Area | `area` |
| Flags | `iscrowd` or `is_crowd`, `difficult`, `group_of` or `is_group_of` |
| Mask, keypoints | `segmentation`, `keypoints`, as in COCO or as the text of that JSON |

Other columns of strings, of the row and of its objects, become extras, and so does a `.txt` member
beside a `.json`. The remaining columns are not read.

### The boxes of a row

A `bbox` is `(x, y, width, height)` in pixels. Datasets disagree on that, so the boxes of 128
sampled rows are tested against their areas, their polygons and their images' sizes, as in every
format. If those rows have fewer than 16 objects, up to 4,096 rows are searched for more.

If nine in ten sampled boxes have no value of 1.1 or more, all boxes are fractions of the image. A
`bbox` of fractions always needs `box_format=`, and its `area` is not read.

### The classes of a row

| The rows have | A label is | With `label_map=` |
|---|---|---|
| Numbers that the dataset names | The number | Matched by name |
| Names | The name's place in their sorted order | Matched by name |
| Numbers in a column that ends in `_id` | As for COCO's category ids | See below |
| Other numbers | The number | See below |
| No classes | 0, if no other column may hold them | It must have just one class |

A dataset names its numbers with a `ClassLabel`, in the files or in the card. For YOLO rows, it does
so with a `classes.txt` or a `data.yaml` beside the shards. For numbers, `LabelMap.to_ids` gives
back those that the rows have.

**Numbers and your own label map.** Numbers that each have a name beside them are matched by name.
Bare numbers are the label map's labels, which count from 0, if some object has the number 0.
Otherwise they are its ids or its labels, whichever names more of them. In a tie they are ids if the
column ends in `_id`. `source.decisions` says which reading was taken.

**Classes that nothing declares** are gathered from all splits, so that each split gets the same
labels. That reads the other splits' annotations once, and indexes their tar shards. Of the split
that you open, it covers only the files that you name. One split that was taken from a `DatasetDict`
cannot see the others, and gives a warning, so pass the dict and `split=`. To fix the labels for
good, pass `label_map=`.

### Any other layout

`parse=` is a function from a row to an `Example`, and `label_map=` names the labels that it gives.
It runs on several threads, and in workers. A `DataError` that it raises makes the row a bad record.

- A row of Hugging Face data is a dict of its columns as Python values. An image is
  `{"bytes": ..., "path": ...}`, still encoded, with its file already read. In Parquet, a date or a
  decimal is text.
- A row of a tar shard is as WebDataset has it before decoding: the members' bytes by extension,
  `__key__` and `__url__`.

Commands take `--parse rows.py:parse_row`, and run that file. A YAML config imports nothing, so its
`parse: my_module.parse_row` must name a function that has `parse` in its name, in a module that the
program has already imported.

### Damaged rows and saved states

A missing column, a damaged Parquet file, and a tar shard that is cut short or has a corrupt header
are errors on opening. `check` and `jaxdet-input convert --on-error skip` go on with the other
files, and with a shard's samples before the damage. Tar has no checksum of a member's content.

A bad row is an error when it is read, and can be skipped. Whether bad objects are few enough to be
left out is judged from the sampled rows, and for masks and keypoints within each row.

An iterator's state identifies the data by its sampled rows as they are parsed, images included. It
also covers every row of a Parquet file, every line of `metadata.jsonl`, and a tar shard's
annotations, names and sizes. A `datasets.Dataset` is known only by its length and the sample.
"""
