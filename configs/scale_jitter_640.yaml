# Scale jitter at 640 x 640, with the recipe of TFOD's EfficientDet configs.
# Name your data here as `source: {path: ..., label_map: ...}`, or pass --input and --label-map.
version: 1
batch_size: 64
resize:
  keep_aspect_ratio_resizer: {min_dimension: 640, max_dimension: 640}
normalize: {mean: [123.675, 116.28, 103.53], std: [58.395, 57.12, 57.375]}
pad_after_normalize: true
train:
  dtype: bfloat16
  augment:
    - random_horizontal_flip
    - random_scale_crop_and_pad_to_square: {output_size: 640, scale_min: 0.1, scale_max: 2.0}
