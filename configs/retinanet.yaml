# RetinaNet, Faster R-CNN and Mask R-CNN, as Detectron2's default.
# The same as `recipes.retinanet()`. Name your data here as `source`, or pass --input.
version: 1
batch_size: 16
# buckets: 8  # Halves the pixels, for a model that takes several shapes. See docs/guides/shapes.md.
normalize: {mean: [123.675, 116.28, 103.53], std: [58.395, 57.12, 57.375]}
pad_after_normalize: true
train:
  drop_crowd: true
  augment:
    - random_shortest_size: {sizes: [640, 672, 704, 736, 768, 800], max_size: 1333}
    - random_horizontal_flip
  resize:
    pad_to_multiple_resizer: {multiple: 32, max_size: 1333}
eval:
  resize:
    keep_aspect_ratio_resizer: {min_dimension: 800, max_dimension: 1333, multiple: 32}
