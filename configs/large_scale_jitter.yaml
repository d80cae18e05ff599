# Large-scale jitter at 1024 x 1024, as in tensorflow/tpu.
# The same as `recipes.large_scale_jitter()`. Name your data here as `source`, or pass --input.
version: 1
batch_size: 64
normalize: {mean: [123.675, 116.28, 103.53], std: [58.395, 57.12, 57.375]}
pad_after_normalize: true
train:
  drop_crowd: true
  augment:
    - random_horizontal_flip
    - random_scale_crop: {output_size: 1024, scale_min: 0.1, scale_max: 2.0}
  resize:
    identity_resizer: {max_size: 1024}
eval:
  resize:
    keep_aspect_ratio_resizer: {min_dimension: 1024, max_dimension: 1024}
