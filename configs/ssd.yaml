# SSD at 300 x 300, as torchvision's preset.
# The same as `recipes.ssd()`. Name your data here as `source`, or pass --input.
version: 1
batch_size: 32
resize:
  fixed_shape_resizer: {height: 300, width: 300}
normalize: {mean: [123, 117, 104]}
train:
  drop_crowd: true
  augment:
    - random_photometric_distort
    - random_zoom_out
    - random_iou_crop
    - random_horizontal_flip
