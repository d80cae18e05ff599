"""COCO JSON is read with its masks and keypoints, and so are LVIS and COCO panoptic.

Give the JSON files, or a folder that has them at most one level down. The records come in the order
of each file's `images`, and an example's `source_id` is its image's `id`.

```text
coco/
  annotations/instances_train2017.json
  train2017/000000000009.jpg
```

Examples:
    >>> import json
    >>> from pathlib import Path
    >>> from PIL import Image
    >>> Path("coco/train").mkdir(parents=True)
    >>> Image.new("RGB", (200, 100)).save("coco/train/rex.jpg")
    >>> content = {
    ...     "images": [{"id": 9, "file_name": "rex.jpg", "width": 200, "height": 100}],
    ...     "annotations": [{"image_id": 9, "category_id": 3, "bbox": [50, 25, 100, 75]}],
    ...     "categories": [{"id": 1, "name": "cat"}, {"id": 3, "name": "dog"}],
    ... }
    >>> _ = Path("coco/instances_train.json").write_text(json.dumps(content))
    >>> source = jdi.open_source("coco", split="train")
    >>> source.label_map.names
    ('cat', '', 'dog')
    >>> source[0].source_id, source[0].labels.tolist(), source[0].boxes.tolist()
    ('9', [2], [[0.25, 0.25, 1.0, 0.75]])

### What is read of COCO

- **Boxes.** Each annotation gives its `bbox`, `iscrowd` and `area`. With Detectron2's `bbox_mode`
  of 0, the `bbox` is two corners. An object without a `bbox` gets the box around its
  `segmentation`, and one without either is dropped.
- **Masks.** A `segmentation` is polygons or RLE, which pycocotools draws when the mask is needed.
  An object whose `segmentation` is empty or has only two points keeps its box, and has no mask.
- **Keypoints.** The `keypoints` of an annotation are named by those of its category. A keypoints
  file about the same images as an instances file is joined to it by annotation id.
- **Rotated boxes.** A `rotation`, alone or among CVAT's `attributes`, turns the box clockwise about
  its centre, in degrees. The turned box is the object's rotated box, and the upright box around it,
  cut at the image's edges, is its box. An object that also has a `segmentation` keeps its `bbox`,
  and has the polygon as its rotated box if that has four points. An `angle` has no fixed unit or
  meaning, and is not applied.
- **LVIS.** An image's `coco_url` stands in for its file name. Its `neg_category_ids` and
  `not_exhaustive_category_ids` become `negative_labels` and `not_exhaustive_labels`.
- **Text.** Strings under keys that COCO does not define, or among CVAT's `attributes`, become
  extras of the image or of the object, if a sample of 1,024 entries has any.

A file without boxes, such as an `image_info` file, that lies beside one with boxes adds only the
images that the other lacks. The search of a folder passes over `captions_*` and `stuff_*`.

### COCO's classes

The labels follow from `categories` alone, so splits with the same list agree, even if one of them
never uses a class. `LabelMap.to_ids` gives the category ids back.

| The category ids | A label is |
|---|---|
| Count from 1 | The id minus one. Gaps stay gaps |
| Count from 0 | The id. Gaps stay gaps |
| Include words, negative numbers or numbers over 100,000 | The id's place in their sorted order |

So COCO's 80 classes take 90 labels, and the 133 classes of COCO panoptic take 200. To close the
gaps, pass the classes' names as `label_map=`.

### COCO panoptic

A folder that has both instances and panoptic files opens as the instances, so name the file, as in
`coco/annotations/panoptic_train2017.json`. Its PNGs lie in a folder that is named as the JSON file,
beside that file or one level up.

The things are the example's objects, with masks. `Example.segmentation` has the labels of things
and stuff, and ignores the pixels with the segment id 0. With `label_map=`, it also ignores the
pixels of classes that the label map lacks.
"""
