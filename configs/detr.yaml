# DETR's multi-scale training, as in facebookresearch/detr.
# The same as `recipes.detr()`. Name your data here as `source`, or pass --input.
version: 1
batch_size: 16
# buckets: 8  # Halves the pixels, for a model that takes several shapes. See docs/guides/shapes.md.
normalize: {mean: [123.675, 116.28, 103.53], std: [58.395, 57.12, 57.375]}
pad_after_normalize: true
box_format: cxcywh
box_units: true
drop_crowd: true
train:
  augment:
    - random_horizontal_flip
    - maybe:
        probability: 0.5
        ops:
          - random_shortest_size: {sizes: [400, 500, 600]}
          - random_size_crop: {min_size: 384, max_size: 600}
    - random_shortest_size:
        sizes: [480, 512, 544, 576, 608, 640, 672, 704, 736, 768, 800]
        max_size: 1333
  resize:
    identity_resizer: {max_size: 1333}
eval:
  resize:
    keep_aspect_ratio_resizer: {min_dimension: 800, max_dimension: 1333}
