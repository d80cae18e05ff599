"""Open Images is read from its CSV files, with its image-level labels and its class hierarchy.

It needs pyarrow, which the extra `arrow` installs. Give the dataset's folder, or the CSV files of
boxes. The files may lie in the dataset's folder, in a subfolder named like `annotations/`, or in
`train/labels/` and `train/metadata/`, as FiftyOne has them.

```text
open-images/
  annotations/oidv6-train-annotations-bbox.csv
  annotations/train-annotations-human-imagelabels-boxable.csv
  annotations/class-descriptions-boxable.csv
  annotations/bbox_labels_600_hierarchy.json
  train/000002b66c9c498e.jpg
```

The records come in the order in which their images first appear in the image-level labels, and then
in the boxes. An example's `source_id` is its `ImageID`.

Examples:
    >>> from pathlib import Path
    >>> from PIL import Image
    >>> Path("open-images/train").mkdir(parents=True)
    >>> Image.new("RGB", (200, 100)).save("open-images/train/00a1.jpg")
    >>> _ = Path("open-images/class-descriptions.csv").write_text("/m/01yrx,Cat")
    >>> with open("open-images/train-annotations-bbox.csv", "w") as file:
    ...     print("ImageID,LabelName,XMin,XMax,YMin,YMax,IsGroupOf", file=file)
    ...     print("00a1,/m/01yrx,0.25,0.75,0.25,1,0", file=file)
    >>> source = jdi.open_source("open-images", split="train")
    >>> source[0].boxes.tolist()
    [[0.25, 0.25, 1.0, 0.75]]
    >>> source.label_map.names, source.label_map.to_ids(source[0].labels).tolist()
    (('Cat',), ['/m/01yrx'])

### The files of Open Images

- **The boxes** are in the file with the columns `ImageID`, `LabelName`, `XMin`, `XMax`, `YMin` and
  `YMax`. `IsGroupOf` becomes `group_of`, and the other flags are not read.
- **The image-level labels** are in the file of the same split with `ImageID`, `LabelName` and
  `Confidence`, unless it has `machine` in its name. They become `image_labels` with
  `image_confidences`, and the absent classes also become `negative_labels`. An image that has only
  such labels is a record too.
- **The classes** are in `*class*descr*.csv` or `classes.csv`, and the labels follow their order
  there. Without that file, the classes are the ids that the boxes of any split have.
- **The hierarchy** is in `*hierarchy*.json`, and a pipeline's `expand_labels_hierarchy` follows it.
  Each `Subcategory` counts as a kind of its class, and a `Part` does not.

Among several files of a kind, a `boxable` one is taken, and for the challenge's boxes a `challenge`
one. Two files of boxes for one split are an error, unless you name them. Masks, relationships and
points are not read.

`LabelMap.to_ids` gives ids such as `/m/01yrx`. A `label_map=` is matched by those ids, or else by
name. Image-level labels of classes that it lacks are left out.

Each CSV file is parsed once, into arrays of about 26 bytes a box in the cache folder. A row that
cannot be parsed is an error on opening. Each worker gets its own copy of the arrays.

### The images of Open Images

An image is `ID.jpg` in a folder that is named for the split, in `train_0/` to `train_f/`, in
`data/` or `images/`, or in the folder that you pass as `images=`.

If nine in ten of 64 sampled images are there, the download is taken for whole. The folder is then
not listed, and a missing image is a bad record. Otherwise the dataset is just the images that are
there, with any extension and in subfolders too, and a warning counts them.
"""
