# DEIM at 640 x 640. Of 58 epochs, the first 4 and the last 8 only flip, and 4 to 29 have mosaic
# and mixup. The same as `recipes.deim()`. Name your data here as `source`, or pass --input.
version: 1
batch_size: 32
resize: &base
  fixed_shape_resizer: {height: 640, width: 640, antialias: true}
normalize: {std: 255}
box_format: cxcywh
accurate_jpeg: true
max_boxes: 300
train:
  drop_crowd: true
  num_epochs: 58
  augment:
    - schedule:
        start_epoch: 4
        stop_epoch: 29
        otherwise:
          - schedule:
              start_epoch: 4
              stop_epoch: 50
              ops: &strong
                - random_photometric_distort
                - random_zoom_out: {pad_color: 0}
                - maybe: {probability: 0.8, ops: random_iou_crop}
                - drop_small_boxes
                - random_horizontal_flip
                - &stretch {resize_image: {new_height: 640, new_width: 640, antialias: true}}
              otherwise: [drop_small_boxes, random_horizontal_flip, *stretch]
        ops:
          - &either
            maybe:
              otherwise: *strong
              ops:
                - grid_mosaic: {size: 320, antialias: true}
                - random_affine:
                    max_rotation: 10
                    min_scale: 0.5
                    max_scale: 1.5
                    max_translation: 0.1
                    method: NEAREST_NEIGHBOR
                - random_photometric_distort
                - drop_small_boxes
                - random_horizontal_flip
                - *stretch
          - maybe:
              ops:
                - mix_up:
                    min_weight: 0.45
                    max_weight: 0.55
                    weigh_objects: true
                    needs_objects: false
                    partner_ops: [*either]
    - drop_small_boxes
  resize:
    multi_scale:
      stop_epoch: 50
      resizers:
        - *base
        - *base
        - *base
        - fixed_shape_resizer:
            <<: &nearest {resize_method: NEAREST_NEIGHBOR, half_pixel_centers: false}
            height: 480
            width: 480
        - fixed_shape_resizer: {height: 512, width: 512, <<: *nearest}
        - fixed_shape_resizer: {height: 544, width: 544, <<: *nearest}
        - fixed_shape_resizer: {height: 576, width: 576, <<: *nearest}
        - fixed_shape_resizer: {height: 608, width: 608, <<: *nearest}
        - fixed_shape_resizer: {height: 672, width: 672, <<: *nearest}
        - fixed_shape_resizer: {height: 704, width: 704, <<: *nearest}
        - fixed_shape_resizer: {height: 736, width: 736, <<: *nearest}
        - fixed_shape_resizer: {height: 768, width: 768, <<: *nearest}
        - fixed_shape_resizer: {height: 800, width: 800, <<: *nearest}
