# Not a recipe: every TFOD option and annotation at once, for compile_check.sh to compile them all.
version: 1
batch_size: 8
masks: true
keypoints: {names: [nose, left_eye, right_eye]}
max_boxes: 16
num_additional_channels: 1
use_multiclass_scores: true
merge_multiple_boxes: true
image_labels: true
retain_original_image: true
resize:
  conditional_shape_resizer: {size_threshold: 256, resize_method: BICUBIC}
augment:
  - resize_image: {new_height: 48, new_width: 48}
  - random_zoom_out
  - random_iou_crop
  - random_crop_image
  - ssd_random_crop_fixed_aspect_ratio
  - random_downscale_to_target_pixels
  - random_scale_crop_and_pad_to_square: {output_size: 128}
  - one_of: {ops: [random_horizontal_flip, chain: {ops: []}]}
  - random_horizontal_flip
  - random_vertical_flip
  - random_rotation90
  - random_self_concat_image
  - random_crop_to_aspect_ratio
  - random_square_crop_by_scale
  - random_resize_method: {target_height: 64, target_width: 64}
  - random_pad_image
  - random_crop_pad_image
  - random_absolute_pad_image: {max_height_padding: 9, max_width_padding: 9}
  - resize_image: {new_height: 64, new_width: 64, method: AREA}
  - ssd_random_crop
  - ssd_random_crop_pad
  - ssd_random_crop_pad_fixed_aspect_ratio
  - random_image_scale: {max_scale_ratio: 1}
  - autoaugment_image
  - random_jpeg_quality
  - random_adjust_brightness
  - random_adjust_contrast
  - random_adjust_hue
  - random_adjust_saturation
  - random_distort_color
  - random_rgb_to_gray
  - adjust_gamma
  - random_black_patches
  - random_patch_gaussian
  - random_pixel_value_scale
  - subtract_channel_mean: {means: [1, 2, 3]}
  - normalize_image
  - rgb_to_gray
  - random_jitter_boxes
  - drop_label_probabilistically: {label: 2}
  - remap_labels: {original_labels: [3], new_label: 1}
  - convert_class_logits_to_softmax
  - scale_boxes_to_pixel_coordinates
