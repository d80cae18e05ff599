# SSD at 300 x 300, with the recipe of TFOD's MobileNet configs.
# Name your data here as `source: {path: ..., label_map: ...}`, or pass --input and --label-map.
version: 1
batch_size: 32
augment:
  - random_horizontal_flip
  - ssd_random_crop
resize:
  fixed_shape_resizer: {height: 300, width: 300}
normalize: {mean: 127.5, std: 127.5}
one_hot: true
