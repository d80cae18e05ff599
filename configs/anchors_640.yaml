# RetinaNet's anchor targets at 640 x 640, with the 51,150 anchors of TFOD's ssd_resnet50_v1_fpn.
# Name your data here as `source: {path: ..., label_map: ...}`, or pass --input and --label-map.
version: 1
batch_size: 64
resize:
  fixed_shape_resizer: {height: 640, width: 640}
train:
  augment:
    - random_horizontal_flip
  targets:
    match_anchors:
      anchors: {scales_per_octave: 2}
