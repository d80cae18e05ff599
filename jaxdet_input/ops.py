"""Augmentations, resizers and normalisation, and the classes to write your own with.

An *op* is one step of augmentation, which runs on the devices. A `Pipeline` takes a list of ops as
`augment`, one resizer as `resize`, and a `Normalize` as `normalize`, and applies them in that
order:

>>> pipeline = jdi.Pipeline(
...     jdi.open_source("demo/shapes.tfrecord-*", label_map="demo/shapes.pbtxt"),
...     batch_size=16,
...     augment=[ops.RandomHorizontalFlip(), ops.Maybe(ops.RandomIoUCrop(), probability=0.8)],
...     resize=ops.FixedShapeResizer(320, 320),
...     normalize=ops.Normalize(mean=127.5, std=127.5),
... )

Ops work in any order. Boxes, masks, keypoints and every other field of an object follow it through
every op, and are dropped with it. `Maybe`, `OneOf` and `Chain` combine ops, and `Schedule` limits
them to a part of the training. To write your own, see `Op`.

### Arguments

The ops that come from the TensorFlow Object Detection API (TFOD) keep its argument names and
defaults. An op raises a `ConfigError` when it is constructed with a bad argument, such as a
probability above 1 or a minimum above its maximum. The entries below list only the errors that are
particular to an op.

Ops see pixels from 0 to 255, and sizes in pixels of the image as the ops before them have left it.
Unless an op says otherwise, a value between a minimum and a maximum is drawn uniformly. A colour
such as `pad_color` is red, green and blue, or one value for all channels, or a value for each
channel.

### Names in configs

In a YAML or TFOD config, an op's name is that of its class in snake_case, such as
`random_horizontal_flip` or `mix_up`. In YAML, an op without arguments needs only its name, and ops
nest as they do in Python:

```yaml
augment:
  - schedule:
      stop_epoch: 285
      ops:
        - maybe: {probability: 0.5, ops: [mosaic: {size: 640}]}
  - one_of: {ops: [random_horizontal_flip, random_vertical_flip]}
```

### Random draws

An op's random key follows from the pipeline's seed, the example's *position* (the number of
examples before it in the stream), the op's name, and how many ops of that name come before it in
its list. Adding an op of another name therefore leaves the draws of the others as they were.

### Resizing

The resizer fixes the output's shape, unless `Pipeline(buckets=...)` or `MultiScale` varies it
between batches. `LetterboxResizer` centres the image in the output, and all others put it at the
top left.

`IdentityResizer`, `PadToMultipleResizer` and `ConditionalShapeResizer` have no largest size of
their own. They pad to `max_size`, which is their own argument or the pipeline's, and shrink an
image that exceeds it. Its default may follow from a sample of the data, so set it if the shape must
be the same for other data.

Resampling uses half-pixel centres, as `jax.image.resize` does, but a TFOD config sets
`half_pixel_centers=False`. `antialias=True` and the methods `"BICUBIC"` and `"AREA"` resample by
matrix products on every platform, which is slow on a CPU. Masks always take the nearest pixel.

### Ops that mix images

`Mosaic`, `GridMosaic`, `MixUp` and `CopyPaste` take *partners*: further records of the source,
which must have random access. Partners are drawn uniformly, by the seed and the example's position
alone. The example's own host reads them, so they are the same on any number of hosts, and no device
needs another's images. Each epoch still has every record once as the example itself.
`Batch.record_index` names that record, and the extras of the whole image are that record's.

- The ops before a mixing op see only the example's own image, and its `partner_ops` see only the
  partners.
- Each partner costs the decoding of one more image, and its transfer to the devices. One that
  `Maybe` or `OneOf` passes over costs only the transfer, and one outside its `Schedule` costs
  nothing.
- With `on_error="skip"`, a bad partner is a black image without objects.

**Classes of the whole image.** With `Pipeline(image_labels=True)`, these ops combine the classes of
the images that they join. Say that an image *tells* of a class if it was checked for the class,
calls it absent, or has a box of it. Then:

- `verified_neg_classes` holds a class if every image calls it absent.
- `image_classes` holds a class if some image was checked for it, and either that image has it or
  all the images tell of it.
- `not_exhaustive_classes` holds a class if some image lists it there, or if one image has it and
  another does not tell of it.

Of its partner, `CopyPaste` counts only the pasted objects as present.

### Crops of large images

The host decodes each image into a *canvas*, an array of one fixed size, and shrinks a larger image
to fit. A small crop would lose detail that way. So the host works out each crop ahead, from the
ops' own code, and sends only that *window* of the image, at the resolution that the output can
show. What is sent depends on the ops:

- **The window** is sent for `RandomSizeCrop`, `RandomCropToAspectRatio`, `RandomScaleCrop`,
  `RandomAffine` with an `output_size`, and your own op that calls `Scene.crop`, also among
  `partner_ops`. Flips, quarter turns, one resize and most colour ops may come before the crop.
- **The whole image** is sent if such a crop comes after an op that reads all of the image, such as
  contrast, noise, a rotation, or padding with the mean colour. It is also sent with
  `retain_original_image`. The default canvas then grows, to as many pixels as 4096 x 4096, so put
  the crop first.
- **The whole image** is sent for the crops that choose by the boxes, such as `SSDRandomCrop` and
  `RandomIoUCrop`, on a canvas that is large enough for their smallest crop.

If a crop still keeps under 90% of the resolution that it could show, there is one warning with that
share and the `canvas` that it needs, and `blurred_crops` in the iterator's `counts` has the number
of such images.

The whole image is still decoded for each crop, and `cache_mb` keeps no image of which windows are
sent. For very large images, crop from tiles that `tile` has cut and `convert` has stored.

For any op but `RandomSizeCrop` and `RandomAffine`, only a sample of 64 images tells whether windows
are needed. An accelerator may place a crop a pixel or two from where the host did, and a window has
a margin for that. Windows have not run on a TPU or a GPU.

### Rotated boxes

With `Pipeline(rotated_boxes=True)`, the ops move the four corners of each rotated box. The
rectangle is fitted to them once, at the end, by least squares. It is exact unless the stored
corners are no rectangle, or a shear or an uneven resize has skewed them. To avoid the latter, use a
resizer that keeps the aspect ratio.

- `RandomRotation` and `RandomAffine` turn rotated boxes by any angle. If the pipeline has masks,
  the upright boxes become the bounds of the masks.
- A rotated box that a crop, a mosaic or a warp cuts stays whole, and reaches out of the image or
  into the padding. It is dropped once it has left the image.
- A crop's `overlap_thresh` and `DropCutBoxes` go by the share of the rotated box that shows. Once a
  cut box is turned again, that share is an estimate, so without either of them a box of which
  nothing shows may stay.
- A crop's choice of place and `DropSmallBoxes` go by the upright boxes.

### Segmentation maps

`Batch.segmentation` is resampled by the nearest pixel as masks are, and is never blended. Ops that
only paint over pixels leave it as it is. `MixUp`, `CopyPaste`, `RemapLabels` and
`DropLabelProbabilistically` say what they do to it.

A map is sent to the devices in one byte a pixel if `num_classes` is at most 255, or if a sample of
the data shows that the maps have 8 bits. Otherwise it takes two bytes, for up to 65,535 classes.

### Additional channels

The channels that `num_additional_channels` adds move with the image. Ops that change colours leave
them alone, but `RandomPixelValueScale`, `RandomPatchGaussian`, `RandomBlackPatches` and
`NormalizeImage` change them too. Padding with red, green and blue fills them with zeros.
"""

# Each family lists its public names in `__all__`, so a new op touches only its own file.
# ruff: noqa: F403
from jaxdet_input._src.ops.affine import *
from jaxdet_input._src.ops.aspect import *
from jaxdet_input._src.ops.autoaugment import *
from jaxdet_input._src.ops.base import *
from jaxdet_input._src.ops.boxes import *
from jaxdet_input._src.ops.color import *
from jaxdet_input._src.ops.combinators import *
from jaxdet_input._src.ops.concat import *
from jaxdet_input._src.ops.crop import *
from jaxdet_input._src.ops.crop_pad import *
from jaxdet_input._src.ops.flip import *
from jaxdet_input._src.ops.iou_crop import *
from jaxdet_input._src.ops.jpeg import *
from jaxdet_input._src.ops.labels import *
from jaxdet_input._src.ops.mixing import *
from jaxdet_input._src.ops.multiscale import *
from jaxdet_input._src.ops.noise import *
from jaxdet_input._src.ops.normalize import *
from jaxdet_input._src.ops.pad import *
from jaxdet_input._src.ops.photometric import *
from jaxdet_input._src.ops.resize import *
from jaxdet_input._src.ops.scale import *
from jaxdet_input._src.scene.scene import *
