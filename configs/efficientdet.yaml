# EfficientDet-D0, as TFOD's configs.
# The same as `recipes.efficientdet()`. Name your data here as `source`, or pass --input.
version: 1
batch_size: 128
resize:
  keep_aspect_ratio_resizer: {min_dimension: 512, max_dimension: 512}
normalize: {mean: [123.675, 116.28, 103.53], std: [58.395, 57.12, 57.375]}
pad_after_normalize: true
train:
  drop_crowd: true
  augment:
    - random_horizontal_flip
    - random_scale_crop_and_pad_to_square: {output_size: 512, scale_min: 0.1, scale_max: 2.0}
