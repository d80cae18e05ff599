"""Pascal VOC has an XML file for each image.

Give a folder that has the XML files at most two levels down, such as `VOC2012` or `VOCdevkit`. You
may also give the XML files themselves, or an image set such as `ImageSets/Main/val.txt`. The
records come in the image set's order, or else in that of their names. An example's `source_id` is
the XML file's name without the extension.

```text
VOC2012/
  Annotations/2008_000008.xml
  JPEGImages/2008_000008.jpg
  ImageSets/Main/train.txt
  SegmentationClass/2008_000008.png
```

`split=` names an image set. Of several years in one folder, a year that lacks the split is left
out, with a warning if it has no `ImageSets` at all.

Examples:
    >>> from pathlib import Path
    >>> from PIL import Image
    >>> Path("pets").mkdir()
    >>> Image.new("RGB", (200, 100)).save("pets/rex.jpg")
    >>> _ = Path("pets/rex.xml").write_text(
    ...     "<annotation><object><name>dog</name><difficult>1</difficult><bndbox>"
    ...     "<xmin>50</xmin><ymin>25</ymin><xmax>150</xmax><ymax>100</ymax>"
    ...     "</bndbox></object></annotation>"
    ... )
    >>> example = jdi.open_source("pets", label_map=["cat", "dog"])[0]
    >>> example.labels.tolist(), example.boxes.tolist(), example.difficult.tolist()
    ([1], [[0.25, 0.25, 1.0, 0.75]], [True])

### What is read of VOC

- **Boxes.** Each `object` gives its `name`, `bndbox` and `difficult`. Its `part`s are not read. As
  in the converter of the TensorFlow Object Detection API, the origin is the image's corner, so a
  box spans `xmin / width` to `xmax / width`. The VOC devkit counts pixels from 1, so its boxes
  start one pixel further left and up.
- **Rotated boxes.** These come from roLabelImg's `robndbox`, from a `robndbox` or a `polygon` of
  four points, or from a `rotation`, which is read as in COCO. An object that has a `robndbox` or
  any `polygon` in place of a `bndbox` gets the upright box around it.
- **Text.** An object's tags that VOC does not define, and CVAT's `attributes`, become extras.

A file may be in any encoding that it declares. Numbers may have decimal commas, as in CSV, but one
like `1,250` is always an error for its record. An image without an XML file is no record.

The image that is named as the XML file wins over the one that `filename` names, which is often
stale. If both `a.jpg` and `a.png` fit, `filename` decides between them.

### VOC's segmentation maps

`Example.segmentation` comes from `SegmentationClass/`, beside `Annotations/`. A map in RGB must
have VOC's colours, or those of CVAT's `labelmap.txt`, which are numbered in their order there.

Such a map keeps the values that it stores, and these are not the objects' labels. In VOC itself, 0
is the background and 1 is the first class. VOC has maps for only some of its images, so open
`ImageSets/Segmentation/train.txt` to get just those.
"""
