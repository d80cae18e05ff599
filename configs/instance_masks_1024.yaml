# Scale jitter at 1024 x 1024, with each object's mask cut to its box, as Mask R-CNN's head wants it.
# Name your data here as `source: {path: ..., label_map: ...}`, or pass --input and --label-map.
version: 1
batch_size: 64
augment:
  - random_horizontal_flip
  - random_scale_crop_and_pad_to_square: {output_size: 1024}
resize:
  keep_aspect_ratio_resizer: {min_dimension: 1024, max_dimension: 1024}
normalize: {mean: [123.675, 116.28, 103.53], std: [58.395, 57.12, 57.375]}
masks: {size: 56, relative_to: box}
