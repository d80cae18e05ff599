"""One pipeline as a TFOD config and as YAML, with its label map."""

from helpers import ARGUMENTS

LABELS = """\
item { id: 1 name: "/m/1" display_name: "red" }
item { id: 2 name: "green" }
item { id: 5 name: "blue" }
item { id: 6 name: "café" }
"""
TFOD = """\
model {
  ssd {
    num_classes: 6
    image_resizer { fixed_shape_resizer { height: 20 width: 30 } }
    feature_extractor { type: "ssd_mobilenet_v2" from_the_future { x: [1, 2e-3] } }
  }
}
train_config {
  batch_size: 16
  use_bfloat16: true
  fine_tune_checkpoint: "C:\\users\\me\\model.ckpt"
  data_augmentation_options { random_horizontal_flip { probability: 0.25 } }
  data_augmentation_options { ssd_random_crop {} }
}
train_input_reader {
  tf_record_input_reader { input_path: "train.record" }
  label_map_path: "labels.pbtxt"
  max_number_of_boxes: 7
}
eval_config { batch_size: 3 }
eval_input_reader {
  tf_record_input_reader { input_path: ["val.record"] }
  label_map_path: "labels.pbtxt"
  num_epochs: 0
  drop_remainder: true
}
"""
YAML = """\
source: {label_map: labels.pbtxt}
resize:
  fixed_shape_resizer: {height: 20, width: 30, half_pixel_centers: false}
normalize: {mean: 127.5, std: 127.5}
pad_after_normalize: true
num_classes: 6
one_hot: true
unknown_classes: drop
augment:
  - random_horizontal_flip: {probability: 25e-2}
  - ssd_random_crop
train:
  source: train.record
  batch_size: 16
  max_boxes: 7
  remainder: drop
  dtype: bfloat16
eval:
  retain_original_image: true
  source: {path: ["val.*"]}
  batch_size: 3
image_labels: true
"""


def settings(pipeline):
    found = {name: getattr(pipeline, name) for name in ARGUMENTS}
    return found | {"source": (repr(pipeline.source), pipeline.source.label_map)}
