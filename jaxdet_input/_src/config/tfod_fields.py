"""The names that TFOD's input configuration knows."""

SECTIONS = [
    "model",
    "train_config",
    "train_input_reader",
    "eval_config",
    "eval_input_reader",
    "graph_rewriter",
]

SETTINGS = {
    "train": ["batch_size", "data_augmentation_options", "use_bfloat16"],
    "eval": ["batch_size"],
}

READER_FIELDS = [
    # Translated.
    *("tf_record_input_reader", "label_map_path", "shuffle", "num_epochs", "drop_remainder"),
    *("sample_1_of_n_examples", "max_number_of_boxes", "load_instance_masks", "num_keypoints"),
    # Settings of tf.data's buffers and threads, which mean nothing here.
    *("shuffle_buffer_size", "filenames_shuffle_buffer_size", "num_readers", "read_block_length"),
    *("num_parallel_batches", "num_prefetch_batches", "num_parallel_map_calls", "prefetch_size"),
    *("queue_capacity", "min_after_dequeue"),
    # No effect on images, boxes and classes.
    *("name", "use_display_name", "include_source_id", "mask_type", "frame_index"),
    *("keypoint_type_weight", "use_keypoint_label_map"),
]

# Each with the one value that is accepted.
UNSUPPORTED_READER_FIELDS = {
    "input_type": "TF_EXAMPLE",
    "external_input_reader": None,
    "sample_from_datasets_weights": None,
    "num_additional_channels": 0,
    "expand_labels_hierarchy": False,
    "load_multiclass_scores": False,
    "load_context_features": False,
    "load_context_image_ids": False,
    "load_dense_pose": False,
    "load_track_id": False,
    "load_keypoint_depth_features": False,
}
UNSUPPORTED_SETTINGS = {
    "train": {
        "merge_multiple_label_boxes": False,
        "use_multiclass_scores": False,
        "retain_original_images": False,
    },
    "eval": {"force_no_resize": False},
}
UNSUPPORTED_RESIZER_FIELDS = {"resize_method": "BILINEAR", "convert_to_grayscale": False}

RESIZERS = """
    conditional_shape_resizer fixed_shape_resizer identity_resizer keep_aspect_ratio_resizer
    pad_to_multiple_resizer
""".split()  # noqa: SIM905

AUGMENTATIONS = """
    adjust_gamma autoaugment_image convert_class_logits_to_softmax drop_label_probabilistically
    normalize_image random_absolute_pad_image random_adjust_brightness random_adjust_contrast
    random_adjust_hue random_adjust_saturation random_black_patches random_crop_image
    random_crop_pad_image random_crop_to_aspect_ratio random_distort_color
    random_downscale_to_target_pixels random_horizontal_flip random_image_scale
    random_jitter_boxes random_jpeg_quality random_pad_image random_patch_gaussian
    random_pixel_value_scale random_resize_method random_rgb_to_gray random_rotation90
    random_scale_crop_and_pad_to_square random_self_concat_image random_square_crop_by_scale
    random_vertical_flip remap_labels resize_image rgb_to_gray scale_boxes_to_pixel_coordinates
    ssd_random_crop ssd_random_crop_fixed_aspect_ratio ssd_random_crop_pad
    ssd_random_crop_pad_fixed_aspect_ratio subtract_channel_mean
""".split()  # noqa: SIM905
