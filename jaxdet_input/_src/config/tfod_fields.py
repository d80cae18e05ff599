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
    "train": [
        *("batch_size", "data_augmentation_options", "use_bfloat16", "retain_original_images"),
        *("merge_multiple_label_boxes", "use_multiclass_scores"),
    ],
    "eval": [
        *("batch_size", "force_no_resize", "image_classes_field_map_empty_to_ones"),
        *("retain_original_images", "retain_original_image_additional_channels"),
    ],
}

# The text format lets a number stand for an enum's name.
ENUMS = {
    "resize_method": {0: "BILINEAR", 1: "NEAREST_NEIGHBOR", 2: "BICUBIC", 3: "AREA"},
    "method": {1: "AREA", 2: "BICUBIC", 3: "BILINEAR", 4: "NEAREST_NEIGHBOR"},
    "condition": {1: "GREATER", 2: "SMALLER"},
    "jitter_mode": {0: "DEFAULT", 1: "EXPAND", 2: "SHRINK", 4: "EXPAND_SYMMETRIC"}
    | {5: "SHRINK_SYMMETRIC", 6: "EXPAND_SYMMETRIC_XY", 7: "SHRINK_SYMMETRIC_XY"},
    "input_type": {1: "TF_EXAMPLE", 2: "TF_SEQUENCE_EXAMPLE"},
}

MODEL_FIELDS = ["num_classes", "image_resizer", "feature_extractor"]

TRANSLATED_READER_FIELDS = [
    *("tf_record_input_reader", "label_map_path", "shuffle", "num_epochs", "drop_remainder"),
    *("sample_1_of_n_examples", "max_number_of_boxes", "load_instance_masks", "num_keypoints"),
    *("keypoint_type_weight", "use_keypoint_label_map", "num_additional_channels", "name"),
    *("expand_labels_hierarchy", "sample_from_datasets_weights", "shuffle_buffer_size"),
    *("input_type", "frame_index", "load_context_features", "load_dense_pose", "load_track_id"),
    "load_keypoint_depth_features",
]
# Eval is one padded epoch, whatever these say.
TRAIN_READER_FIELDS = ["num_epochs", "drop_remainder"]

IGNORED_READER_FIELDS = [
    # Settings of tf.data's buffers and threads, which mean nothing here.
    *("filenames_shuffle_buffer_size", "num_readers", "read_block_length"),
    *("num_parallel_batches", "num_prefetch_batches", "num_parallel_map_calls", "prefetch_size"),
    *("queue_capacity", "min_after_dequeue"),
    # The records tell the masks' type, and scores are loaded when they are used.
    *("mask_type", "load_multiclass_scores"),
    # No effect on a batch.
    *("use_display_name", "include_source_id"),
    # Text cannot go to the devices. The ids are among each example's `image_extras`.
    "load_context_image_ids",
]
