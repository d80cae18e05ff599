"""The rules here hold for every format that `open_source` reads.

Give `open_source` a dataset's folder or its files, locally or under `gs://`. It finds the format,
the images and the class names itself, so the same path also serves as the `source` of a YAML config
and as a command's `--input`.

| Data | `format=` | Typical path |
|---|---|---|
| COCO, LVIS, COCO panoptic | `"coco"` | `coco/annotations/instances_train2017.json` |
| YOLO | `"yolo"` | `pets/data.yaml` |
| Pascal VOC | `"voc"` | `VOC2012` |
| CSV | `"csv"` | `pets/labels.csv` |
| DOTA | `"dota"` | `DOTA` |
| A Hugging Face repository of Parquet files | `"parquet"` | `cppe-5` |
| A Hugging Face `imagefolder` with `metadata.jsonl` | `"imagefolder"` | `photos` |
| A `datasets.Dataset` | | The object itself |
| Tar shards, as WebDataset writes them | `"webdataset"` | `train-{000000..000146}.tar` |
| TFRecords with the TensorFlow Object Detection API's keys | `"tfrecord"` | `train.record-*` |
| ArrayRecords, as `convert` writes them | `"array_record"` | `converted` |
| TensorFlow Datasets (TFDS) | `"tfds"` | `tfds:coco/2017` |
| Open Images | `"open_images"` | `open-images` |

Arrow files, KITTI's label files, LabelMe, Label Studio and CVAT's own XML are not read. The error
says which of these it found.

Where files can be read in two ways, `open_source` decides from the whole dataset, or stops with an
error that names the argument which settles the question. What it decided is in `source.decisions`,
with the evidence, and `check` lists it too. A dataset that leaves no doubt gets neither an error
nor a warning.

### Paths

| Path | Files |
|---|---|
| A file | That file |
| A folder | The dataset in it, as described for each format |
| A glob | Its matches, sorted. It is a warning if a numbered shard is missing |
| `name@10`, `name-?????-of-00010` | All ten shards. It is an error if one is missing |
| `name-{000..099}.tar` | The whole range. It is an error if a shard is missing |
| A list of these | The files of each, in the list's order |

### How the format is chosen

A file's name and content tell its format. Of a list, the first path decides. If a folder holds
several formats, the first of these is read:

1. A prepared TFDS dataset.
2. TFRecord or ArrayRecord files.
3. YOLO with a `data.yaml`.
4. Open Images, unless COCO or VOC files lie beside its CSV files.
5. COCO, then Pascal VOC, then CSV with a column `xmin`.
6. DOTA, then YOLO labels without a `data.yaml`, then COCO panoptic.
7. Other CSV files of boxes, unless they hold predictions with scores.
8. Parquet files, then `metadata.jsonl`, then tar shards.

A few stray files should not decide. So if COCO, VOC or CSV comes first, and another of these or
YOLO annotates over 1.5 times as many of the folder's images, that is an error. To choose yourself,
pass `format=` or name the file.

### Splits

`split=` names a split that the dataset declares, in a `data.yaml`, in VOC's `ImageSets`, in a
dataset card or in TFDS's metadata. Otherwise it is a word in the names of files and folders, so
that `"train"` finds `instances_train2017.json`. Failing that, it is a list such as `train.txt` in a
YOLO or VOC folder, or a value in a CSV file's column `split`.

- `val`, `valid`, `validation` and `eval` stand for one another.
- A `split=` that the data lacks is an error. To divide data that has no validation split, use the
  function `split`.
- Without `split=`, everything is read, with a warning if the files are of several splits.
- If a path has several such words, the outermost folder that is called just that counts, or else
  the last word.

A config is more lenient, because it asks for `train` or `eval` of whatever data it is given. It
takes the files or the folder that it names, whatever those are called, and chooses within a folder
as follows.

| A config asks for | The data has | What is read |
|---|---|---|
| `train` or `eval` | That split | That split |
| `eval` | `test`, but no `val` | `test` |
| `train` | `training` or `trainval`, but no `train` | That split |
| `train` or `eval` | Only other splits | All of the data, with a warning |
| `train` or `eval` | No splits | All of the data |

It is a warning if `trainval` stands in for `train` beside a `val`, since the two overlap.

### Finding the images

For COCO, VOC, CSV and DOTA, the images are sought beside the annotations and up to two levels above
them. At each level, folders that are named like the annotation file come first, such as
`train2017/` or `images/train/`. Then come `images/`, `Images/`, `JPEGImages/`, `imgs/`, `img/` and
`data/`. If the images lie elsewhere, pass their folder as `images=`. A name in the annotations may
differ from the file's in case, lack its extension, or carry a path from another machine.

- Of a folder near the annotations and another further up, the near one is read if it has most of
  the images.
- If `images/` and `imgs/`, or the like, have the same names, the first in the order above is read.
  It is a warning if a sampled file differs between them.
- If a name fits both `a.jpg` and `a.png`, its record is an error.
- If `left/a.jpg` and `right/a.jpg` would both be read from one `a.jpg`, both records are errors.

Coordinates in pixels are divided by the image size that the annotation declares, or by the image's
own size if none is declared or it is 0. An image that has the declared proportions but another size
is taken for a resized copy. Other proportions are an error for that record.

### EXIF rotation

`exif="apply"` turns each image as a viewer shows it, and `exif="ignore"` leaves it as it is stored.
With the default, `"auto"`, the height and width that the annotation declares decide. They cannot
decide for a half turn or a square image, or where none are declared. YOLO and Hugging Face's
formats then apply the rotation, as their own tools do, and the other formats ignore it.

A TIFF is always turned. Boxes are never moved, and `Example.image` keeps the file's bytes: the
image is turned when it is decoded.

### Classes

A label counts from 0. `source.label_map` names the labels, and `LabelMap.to_ids` leads back to the
dataset's own class ids. Each format's section says how its classes are numbered.

**Formats that list no classes.** VOC, DOTA and CSV have only a name on each object. Their labels
follow the sorted names, and an id is the label plus one. So that all splits agree, the names are
gathered from all of them. That covers the dataset's folder, and the files or folders that differ
only in the split's word, such as `test_labels.csv` for `train_labels.csv`. A new class then shifts
the labels, so pass `label_map=` to fix them for good.

**Your own label map.** A `label_map=` is matched to the dataset's classes by name. Objects of other
classes are unknown, and the `unknown_classes` of `Pipeline` says what happens to them. If the
dataset has ids of its own, `LabelMap.to_ids` still gives those, and -1 for a class that the dataset
lacks. If the dataset has only class numbers, the label map names them in order.

### The four numbers of a box

| `box_format=` | The numbers | The default of |
|---|---|---|
| `"xywh"` | x and y of the top left, width, height | COCO, Hugging Face data, tar shards |
| `"xyxy"` | xmin, ymin, xmax, ymax | Pascal VOC |
| `"cxcywh"` | x and y of the centre, width, height | YOLO |

A CSV file's header tells its own. Exporters often get this wrong, so up to 4,096 boxes of each file
or folder are also read in the other two ways. Evidence for another reading is an error that asks
for `box_format=`. With that argument, nothing is tested. There are three kinds of evidence.

- **Polygons.** Most of 64 sampled boxes fit their polygon only in the other reading. If most fit it
  as they are, that settles the question.
- **Areas.** Most boxes, and at least three, have their stated `area` only in the other reading.
- **Image sizes.** At least three boxes reach outside their image, and in the other reading next to
  none does. Those boxes must be a tenth of all and far outside, or ten at each of two edges. As
  evidence for `"xyxy"`, it is enough that they are a fifth of all.

Small boxes near the top left, with neither polygons nor areas, leave no evidence. Nor does an image
whose size is not declared, except in Hugging Face data and tar shards. So look at new data with
`preview`.

### Bad objects

An object that cannot be read is left out of its example. It may have a row of the wrong length, a
word in place of a number, or a class that the dataset does not list. If only its mask or its
keypoints are bad, the object loses just those, and only a pipeline that asks for them notices. The
causes are in `Example.left_out`, and a pipeline counts them under `unreadable_objects`.

That holds only for a few such objects. Many mean that the dataset is being misread, so each is then
an error for its record. The same goes for a class number one past the end of the list while the
class at the other end is unused, since all classes are then off by one. A box that is reversed or
far outside its image is never left out: it is an error in the pipeline.

### Faults

A fault in one record, a missing image file included, is a `DataError` when that record is read, so
a pipeline with `on_error="skip"` can skip it. A fault that belongs to no record is a warning on
opening, and stays in `source.faults`. Examples are an annotation for an image that the dataset does
not list, and an image that two annotation files describe.

### Image types and depths

JPEG, PNG, BMP, GIF, WebP, TIFF, AVIF, JPEG 2000 and PPM are told apart by content, and decoded to
8-bit RGB. A JPEG may lack its end marker, but none of its pixels. Deeper images are scaled down.

| Stored values | The range that becomes 0 to 255 |
|---|---|
| 16 bits | 0 to 65,535 |
| A TIFF that declares 12 bits | 0 to 4,095 |
| JPEG 2000 and PPM | The range that the file declares |
| Grey floats | 0 to 1 if no value is over 1.5, and otherwise 0 to 255. NaN is black |
| Values outside these ranges, or floats in several bands | None: the record is an error |

Twelve bits that are stored as 16 come out nearly black. A pipeline counts a deep image under
`dark_images` if, hot pixels aside, it keeps no more than the 16 lowest levels. To keep all levels
and bands, pass `pixel_range` to `Pipeline`.

### The index and the cache folder

TFRecords and tar shards are read in place, through an index. It is built on first use, or ahead of
time by `jaxdet-input index`, and again when its file's size or times change.

Indexes are kept in the folder `$JAXDET_INPUT_CACHE`, so the data's own folder may be read-only. The
default is `~/.cache/jaxdet_input`, or `jaxdet_input` in `$XDG_CACHE_HOME` if that is set. Several
processes may build indexes at once, and the folder can be deleted at any time.

### Files that change under a run

A file that is changed, replaced or removed under a run gives a `DataError` when it is next read,
even with `on_error="skip"`, and in workers and in Cloud Storage too. Put the file back and call
`next` again, or open the source anew. What counts as a change depends on the kind of file, and a
change that keeps all that is compared goes unseen.

- **A TFRecord file** is compared with its size and times on opening and, if those differ, with the
  checksums of all its records. So you may touch it, or replace it with the same records.
- **An ArrayRecord file or a tar shard** is compared with its size and modification time on opening,
  and an ArrayRecord also with the hash of its first record. A new mode, owner or link passes, and
  so does a copy that keeps the time.
- **An image file** is compared with its size and modification time when the pipeline first ran.
  Once it has been read, its checksum decides, and any copy passes. The images of Open Images, and
  those that a row of Hugging Face data names, are checked only once they have been read.
- **A Parquet file** is not compared until it is opened again, because its copy in the cache is what
  is read. That copy is compared as a TFRecord file is.
- **Annotation files and label maps** are read once, on opening, so a change shows only on resuming.

An image that was missing on opening is a bad record, and it is an error if it appears under a run.
But once a bad record has stopped a run, you may repair images and call `next` again. Behind a
wrapper class of your own, images are checked only for having vanished.

In Cloud Storage, an object's generation on opening stands for its time. Every upload has a new
generation, so an ArrayRecord or a tar shard that was put back there must be opened anew.

### What a saved state identifies

An iterator's state identifies a dataset of annotation files by its image ids, class numbers and
boxes, wherever the files lie. TFDS and other record files are identified by their records. Resuming
on other data is a `StateError`. It is only a warning if other annotations that the pipeline reads
have changed, if other images are missing, or if one of 16 sampled images differs.

A release that corrects how a dataset's boxes or splits are read changes that dataset's identity, so
an older state of it is refused.

### Cloud Storage

With the extra `gcs` (`pip install ".[gcs]"`), data, configs, label maps and `JAXDET_INPUT_CACHE`
may be `gs://` paths. **This has run only against an emulator.** The credentials are gcsfs's
defaults. With `STORAGE_EMULATOR_HOST` set they are anonymous, and no metadata server is asked.

Each record is one ranged read over a kept connection, and a pipeline keeps `num_readers` of them in
flight, by default 64. An ArrayRecord must be written with `group_size:1`, as `convert` and TFDS do.
Otherwise each read fetches a whole group, and you get a warning.

- After the status 401, 408, 429 or 500 to 504, a broken connection or 12 s of silence, the request
  is made again. There are up to 7 tries in all, with pauses that add up to about 35 s.
- The status 403, a missing object or a failure that lasts is a `DataError` that names the object
  and the cause. It is never skipped, and the iterator stays where it was.
- A file of records that is stored with `Content-Encoding: gzip` is a `DataError` on opening, since
  no part of it can be read alone.
- A record whose checksum is wrong is a bad record, as on a disk.

If fsspec's configuration sets `requester_pays`, or `session_kwargs` as for a proxy, every read goes
through gcsfs, which takes more CPU time. In any case gcsfs keeps one idle daemon thread.

**Prefer `gs://` paths to a bucket that is mounted with gcsfuse.** A mount requests at least 1 MiB
for each record, and before version 3.8 up to 200 MiB. It also looks like a local disk, so if you
use one, set `num_readers=64` yourself.

### Indexing on a pod

Indexing a remote TFRecord file or tar shard downloads it. Under `jax.distributed`, each host
therefore indexes its share of the shards and hands the results to the others, so that the pod reads
the data once. A host waits 20 s for the others to open the same files, and then does the work
alone. Local copies with different modification times are never taken for the same file.

A preempted slice loses its local cache. To keep the indexes, point `JAXDET_INPUT_CACHE` into the
bucket, and fill it ahead of time with `jaxdet-input index`.
"""
