# Simple Copy-Paste on large-scale jitter, as in tensorflow/tpu. The data needs masks.
# The same as `recipes.copy_paste()`. Name your data here as `source`, or pass --input.
version: 1
batch_size: 64
normalize: {mean: [123.675, 116.28, 103.53], std: [58.395, 57.12, 57.375]}
pad_after_normalize: true
masks: {size: 112, relative_to: box}
train:
  drop_crowd: true
  augment:
    - &flip random_horizontal_flip
    - &jitter {random_scale_crop: {output_size: 1024, scale_min: 0.1, scale_max: 2.0}}
    - &pad {pad_to_size: {height: 1024, width: 1024, pad_color: [123.675, 116.28, 103.53]}}
    - copy_paste: {partner_ops: [*flip, *jitter, *pad]}
  resize:
    identity_resizer: {max_size: 1024}
eval:
  resize:
    keep_aspect_ratio_resizer: {min_dimension: 1024, max_dimension: 1024}
