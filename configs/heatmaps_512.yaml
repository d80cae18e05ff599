# CenterNet's heatmaps at 512 x 512.
# Name your data here as `source: {path: ..., label_map: ...}`, or pass --input and --label-map.
version: 1
batch_size: 64
resize:
  keep_aspect_ratio_resizer: {min_dimension: 512, max_dimension: 512}
train:
  augment:
    - random_horizontal_flip
  targets:
    center_heatmaps: {stride: 4}
