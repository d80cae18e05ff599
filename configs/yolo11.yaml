# YOLO11 at 640 x 640, without mosaic for the last 10 of 100 epochs.
# The same as `recipes.yolo11()`. Name your data here as `source`, or pass --input.
version: 1
batch_size: 16
normalize: {std: 255}
box_format: cxcywh
accurate_jpeg: true
max_boxes: 300
train:
  drop_crowd: true
  num_epochs: 100
  augment:
    - schedule:
        stop_epoch: 90
        ops:
          - mosaic: {size: 640}
          - &affine
            random_affine:
              style: ULTRALYTICS
              max_rotation: 0
              min_scale: 0.5
              max_scale: 1.5
              max_translation: 0.1
              output_size: 640
              pad_color: [114, 114, 114]
        otherwise:
          - random_shortest_size: {sizes: [640], max_size: 640}
          - *affine
    - drop_cut_boxes: {min_visible: 0.1}
    - drop_small_boxes: {min_size: 2, max_aspect_ratio: 100}
    - random_hsv_gains: {hue_mode: SHIFT}
    - random_horizontal_flip
  resize:
    fixed_shape_resizer: {height: 640, width: 640}
eval:
  # buckets: 8  # Batches of like shape, as in Ultralytics' validation. See docs/guides/shapes.md.
  resize:
    letterbox_resizer: {height: 640, width: 640}
