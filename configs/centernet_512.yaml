# Crops, colour jitter and padding at 512 x 512, with the recipe of TFOD's CenterNet configs.
# Name your data here as `source: {path: ..., label_map: ...}`, or pass --input and --label-map.
version: 1
batch_size: 128
augment:
  - random_horizontal_flip
  - random_crop_image: {min_aspect_ratio: 0.5, max_aspect_ratio: 1.7, random_coef: 0.25}
  - random_adjust_hue
  - random_adjust_contrast
  - random_adjust_saturation
  - random_adjust_brightness
  - random_absolute_pad_image: {max_height_padding: 200, max_width_padding: 200, pad_color: [0, 0, 0]}
resize:
  keep_aspect_ratio_resizer: {min_dimension: 512, max_dimension: 512}
normalize: {mean: [104.01, 114.03, 119.92], std: [73.60, 69.89, 70.92], bgr: true}
