"""TFRecord and ArrayRecord files are read with the keys of the TensorFlow Object Detection API.

A record is a `tf.Example` as that API (TFOD) writes it, or a `tf.SequenceExample`. The two kinds of
file are told apart by their content, and TensorFlow is not needed. The records come in the order of
the files, and within a file as they are stored.

Give the files, a pattern such as `train.record-*` or `train.record@10`, or a folder.

- Of a folder, the files named like `*.record`, `*.tfrecord`, `*.array_record` or
  `*-00000-of-00010` are read. `split="val"` keeps those that have that word in their name.
- A folder may instead have subfolders such as `train/` and `valid/`. The split's files are then
  read with the `.pbtxt` label map beside them, if there is one.
- A folder that `convert` wrote brings its own label map.

A TFRecord file is read in place through an index of 8 bytes a record, and building that reads only
the records' framing. Each record's checksum is verified whenever it is read. If you write
ArrayRecords yourself, use the options `group_size:1,uncompressed`, as `convert` does.

Examples:
    >>> source = jdi.open_source("demo/shapes.tfrecord@2", label_map="demo/shapes.pbtxt")
    >>> len(source), source[3].source_id, source.label_map.names
    (100, 'shapes-3', ('circle', 'square', 'triangle'))

### The keys of a record

| Key | Content |
|---|---|
| `image/encoded` | The image, which decides its own size |
| `image/source_id`, or else `image/filename` | The `source_id` |
| `image/object/bbox/{ymin,xmin,ymax,xmax}` | The boxes, as fractions of the image |
| `image/object/class/label` | The class ids, from 1. A label is the id minus one |
| `image/object/class/text` | The class names. With a label map, they win over the ids |
| `image/object/{weight,area,is_crowd,difficult,group_of}` | Optional, one for each object |
| `image/height`, `image/width` | Optional, and used only to decide on EXIF rotation |

A class name is matched to the `name` or the `display_name` of an item in the label map. An object
with the id 0 is an error, since TFOD keeps that id for the background. As in TFOD, EXIF rotation is
ignored, unless `image/height` and `image/width` call for it.

Other keys that hold numbers or UTF-8 text become extras. Those under `image/object/` are extras of
the objects, and the rest are extras of the image.

### Optional keys

A pipeline reads these keys only if it asks for their fields. The following are under
`image/object/`.

| Key | Content |
|---|---|
| `mask` | A PNG for each object, or all masks as one list of floats. Above zero is the object |
| `mask/weight` | The weight of each mask |
| `keypoint/{y,x,visibility,text}` | Object after object. Visibility 1 and 2 count as labelled |
| `keypoint/z`, `keypoint/z/weights` | Depths. As in TFOD, weights are 0 unless they are stored |
| `densepose/num` | Each object's number of DensePose points |
| `densepose/{y,x,v,u,part_index}` | Those points, object after object |
| `rotated_box/{y,x}` | Four corners for each object, as `convert` writes them |
| `track/label` | Track ids |
| `class/multiclass_scores` | `num_classes` scores for each object |

The following are under `image/`.

| Key | Content |
|---|---|
| `class/{text,label,confidence}` | The classes of the whole image |
| `neg_category_ids` | The ids of the classes that are known to be absent |
| `not_exhaustive_category_ids` | The ids of the classes of which some objects have no box |
| `additional_channels/encoded` | A grey image for each channel |
| `context_features` | Context R-CNN's features, as one flat list |
| `context_feature_length` | The length of one such feature |
| `panoptic/category_mask` | A segmentation map, as a PNG of class ids. The id 0 is ignored |
| `segmentation/class/encoded` | DeepLab's segmentation map, a PNG, if there is no other |

TensorFlow Model Garden and `convert` write `image/panoptic/category_mask`, whose ids become labels.
Model Garden's records do not name their ids, so those must be the label map's. DeepLab's map keeps
the values that it stores, since nothing says what its classes are called.

### Sequences

A record may be a `tf.SequenceExample` with MediaSequence's keys. It has a list of frames under
`image/encoded`. For each frame it has `region/bbox/{ymin,xmin,ymax,xmax}`, and
`region/label/string` or `region/label/index`. `region/label/confidence` gives the weights. Other
keys become extras, and each frame has the keys of the sequence's context, such as the context
features. `frames=` says which frames are read.

- **`"random"`**, the default, gives one record for each sequence, and suits training. Each epoch
  draws a frame from the seed, the epoch and the record, so a resumed run has the same frames. If
  `region/is_annotated` marks some frames, one of those is drawn. Drawn frames cannot be combined
  with a pipeline's `cache_mb`.
- **`"all"`** gives one record for each frame. A config's eval split and `check` use this, and
  `evaluation.CocoEvaluator` warns if its source draws frames instead. The frames are counted once,
  and the counts are cached.
- **A number** gives that frame of each sequence, counting from 0, as TFOD's `frame_index` does.

Reading a frame reads its whole sequence. `jaxdet-input convert` keeps sequences whole, and with
`--frames all` writes each frame as a record. Compressed files of sequences must be converted first.
A YAML source that is divided into splits by shares draws frames in eval too, so that both splits
divide the same records.
"""
