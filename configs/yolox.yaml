# YOLOX at 640 x 640, without mosaic, affine and mixup for the last 15 of 300 epochs.
# The same as `recipes.yolox()`. Name your data here as `source`, or pass --input.
version: 1
batch_size: 64
resize:
  keep_aspect_ratio_resizer:
    {min_dimension: 640, max_dimension: 640, per_channel_pad_value: &grey [114, 114, 114]}
max_boxes: 120
box_format: cxcywh
box_units: pixels
train:
  drop_crowd: true
  num_epochs: 300
  augment:
    - schedule:
        stop_epoch: 285
        otherwise:
          - &fit {random_shortest_size: {sizes: [640], max_size: 640}}
        ops:
          - mosaic: {size: 640}
          - random_affine:
              style: YOLOX
              max_rotation: 10
              min_scale: 0.1
              max_scale: 2
              max_shear_x: 2
              max_shear_y: 2
              max_translation: 0.1
              output_size: 640
              pad_color: *grey
          - mix_up:
              partner_ops:
                - *fit
                - pad_to_size: {height: 640, width: 640, pad_color: *grey}
                - random_image_scale: {min_scale_ratio: 0.5, max_scale_ratio: 1.5}
                - random_horizontal_flip
    - random_hsv_jitter
    - random_horizontal_flip
    - drop_small_boxes
