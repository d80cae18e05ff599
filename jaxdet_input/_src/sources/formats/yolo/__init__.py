"""YOLO datasets have a text file for each image, with a row for each object.

Give the `data.yaml`, Darknet's `obj.data`, or the folder of either. A folder of images or of labels
will do too, and so will a `.txt` list of images. The records come in the order of their paths, or
in that of a list which you or the `data.yaml` name. An example's `source_id` is its image's name
without the extension.

```text
pets/
  data.yaml
  images/train/rex.jpg
  labels/train/rex.txt
```

Examples:
    >>> from pathlib import Path
    >>> from PIL import Image
    >>> Path("pets/images/train").mkdir(parents=True)
    >>> Path("pets/labels/train").mkdir(parents=True)
    >>> Image.new("RGB", (200, 100)).save("pets/images/train/rex.jpg")
    >>> _ = Path("pets/labels/train/rex.txt").write_text("1 0.5 0.5 0.5 0.5")
    >>> _ = Path("pets/data.yaml").write_text("{train: images/train, names: [cat, dog]}")
    >>> source = jdi.open_source("pets/data.yaml", split="train")
    >>> source[0].labels.tolist(), source[0].boxes.tolist()
    ([1], [[0.25, 0.25, 0.75, 0.75]])

    A row of seven values may be a triangle. Here it is a tracker's box, and the source says so.

    >>> _ = Path("pets/labels/train/rex.txt").write_text("1 0.5 0.5 0.5 0.5 0.93 12")
    >>> source = jdi.open_source("pets/data.yaml", split="train")
    >>> source.decisions[0].split(". ")[-1]
    'They are read as boxes, without the confidence and the track id.'

### YOLO's rows

A row is a class number and then one of the following, in fractions of the image.

- **A box** is the x and y of its centre, its width and its height.
- **A polygon** is three or more points `x y`. It gives a mask, and the box around it.
- **An oriented box** is a polygon of four corners. It also gives a rotated box, if at least half of
  the dataset's polygons have four corners.
- **A pose** is a box and then the keypoints that `kpt_shape` in `data.yaml` declares. `kpt_names`
  names them, if all classes have the same names, and flips follow `flip_idx`.

A repeated row is read once, and logged.

### YOLO's files

The labels of `a.jpg` are in `a.jpg.txt` or `a.txt`. That file lies under `labels/` in place of
`images/`, or beside the image. An image without a label file has no objects. It is a warning if no
image of a split has one, or if one file would serve both `a.jpg` and `a.png`. Where there is an
`images/`, other folders of pictures without labels, such as a trainer's plots, are passed over.

A path in `data.yaml` that comes from another machine is shortened until it is found, but never past
the name of its split. If `../train/images` exists both beside `data.yaml` and above it, a Roboflow
export means the one beside it, and any other dataset gets an error. A `download:` is never run.

### YOLO's classes

A label is the class number, and so is the id that `LabelMap.to_ids` gives. The names come from
`data.yaml`, `classes.txt` or a `*.names` file.

- Several lists of names in one folder are an error unless they agree. So are several YAML files of
  which none is called `data` or `dataset`.
- If folders have their own `classes.txt` or `data.yaml`, each numbers its own rows. The classes of
  all splits are then joined by name, those of the top folder first, or else those of the longest
  list. A folder without a list takes the top folder's. It is an error if the top folder has none
  and the other lists differ.
- If a folder's list contradicts the top `data.yaml`, or shares no name with the top list, the top
  one is followed, with a warning.

### Rows of more than five numbers

With `kpt_shape` in `data.yaml`, a long row is a box with keypoints. Without it, all the long rows
together decide what they are.

| The long rows | Result |
|---|---|
| Are a box, a number up to 1 and a whole number, in some rows over 1 | A tracker's boxes |
| Are such rows, but no whole number is over 1 | An error: they may be triangles |
| Have one length, and are a box and triples that end in 0, 1 or 2 | Boxes with keypoints |
| Have one length, and are a box and points that lie in it | An error that suggests a `kpt_shape` |
| All end in a confidence and a whole number | An error: they may be a tracker's polygons |
| Have values of 2 or more after four fractions | An error that asks for `yolo_rows=` |
| Are a box and then its own outline | An error that asks for `yolo_rows=` |
| Are 20 or more, and begin as boxes do but few polygons | An error that asks for `yolo_rows=` |
| Are anything else | Polygons. A row with a value too many is a bad object |

A tracker's confidence and track id are not used. To settle the question yourself, pass
`yolo_rows="boxes"`, which reads the box and any declared keypoints and nothing more, or
`yolo_rows="polygons"`. Keypoints of two values, in boxes that all fill most of their image, look
like polygons and need `kpt_shape`.
"""
