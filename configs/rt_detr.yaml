# RT-DETRv2 at 640 x 640, with a size for each batch. The last of 72 epochs only flips.
# The same as `recipes.rt_detr()`. Name your data here as `source`, or pass --input.
version: 1
batch_size: 16
resize: &base
  fixed_shape_resizer: {height: 640, width: 640, antialias: true}
normalize: {std: 255}
box_format: cxcywh
accurate_jpeg: true
train:
  drop_crowd: true
  num_epochs: 72
  augment:
    - schedule:
        stop_epoch: 71
        ops:
          - random_photometric_distort
          - random_zoom_out: {pad_color: 0}
          - maybe: {probability: 0.8, ops: random_iou_crop}
          - drop_small_boxes
          - random_horizontal_flip
          - &stretch {resize_image: {new_height: 640, new_width: 640, antialias: true}}
        otherwise: [drop_small_boxes, random_horizontal_flip, *stretch]
    - drop_small_boxes
  resize:
    multi_scale:
      stop_epoch: 71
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
