"""TFOD configs, YAML configs and label maps."""

import jax
import jax.numpy as jnp
import pytest
from config_texts import LABELS, TFOD, YAML, settings
from helpers import ROOT, over, record, take, write_tfrecord

import jaxdet_input as jdi
from jaxdet_input import ops


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tfrecord(tmp_path / "train.record", map(record, range(4)))
    write_tfrecord(tmp_path / "val.record", map(record, range(11)))
    (tmp_path / "labels.pbtxt").write_text(LABELS)
    return tmp_path


def load(text, split="train", **overrides):
    name = "pipeline.config" if "model" in text else "pipeline.yaml"
    with open(name, "w", newline="", encoding="utf-8") as file:  # noqa: PTH123
        file.write(text)
    return jdi.Pipeline.from_config(name, split, **overrides)


def label_map_of(text, folder):
    (folder / "labels.pbtxt").write_bytes(text.encode())
    return jdi.open_source("train.record", label_map="labels.pbtxt").label_map


def test_a_tfod_config_gives_its_training_pipeline():
    pipeline = load(TFOD)
    assert pipeline.augment == (ops.RandomHorizontalFlip(0.25), ops.SSDRandomCrop())
    assert pipeline.resize == ops.FixedShapeResizer(20, 30, half_pixel_centers=False)
    assert (pipeline.shuffle, pipeline.num_epochs) == (True, None)
    (batch,) = take(pipeline, 1)
    assert (batch.image.shape, batch.image.dtype) == ((16, 20, 30, 3), jnp.bfloat16)
    assert (batch.image.min(), batch.image.max(), batch.classes.shape) == (-1, 1, (16, 7, 6))
    assert set(batch.labels.ravel()) == {-1, 0, 1, 4}


@pytest.mark.parametrize("text", [TFOD, YAML], ids=["tfod", "yaml"])
def test_eval_is_one_padded_epoch_that_fits_the_devices(text):
    pipeline = load(text, "eval")
    assert pipeline.batch_size == -(-3 // jax.device_count()) * jax.device_count()
    assert pipeline.augment == ()
    batches = take(pipeline, 99)
    assert len(batches) == pipeline.steps_per_epoch
    assert [i for b in batches for i in b.record_index[b.example_mask]] == list(range(11))


@pytest.mark.parametrize("split", ["train", "eval"])
def test_yaml_says_the_same(split):
    assert settings(load(YAML, split)) == settings(load(TFOD, split))


def test_paths_in_yaml_start_at_its_folder(folder, monkeypatch):
    expected = settings(load(YAML, "eval"))
    moved = folder.rename(folder.with_name(folder.name + "[1]"))
    monkeypatch.chdir("/")
    assert settings(jdi.Pipeline.from_config(moved / "pipeline.yaml", "eval")) == expected


def test_a_train_batch_that_does_not_fit_names_the_override():
    with pytest.raises(jdi.ConfigError, match="batch_size=16"):
        load(TFOD.replace("batch_size: 16", "batch_size: 12")).iterate(over(8))


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "  # naïve “comment” }\n\n"),
        lambda text: text.replace('"', "'").rstrip(),
    ],
)
def test_files_as_people_save_them(change, folder):
    expected = settings(load(TFOD))
    assert label_map_of(change(LABELS), folder) == expected["source"][1]
    assert settings(load(change(TFOD))) == settings(load(change(YAML))) == expected


def test_other_spellings_of_the_text_format():
    text = TFOD.replace(" {", ": {").replace("20 width", "20, width").replace("true", "True;")
    text = text.replace("0.25", ".25f").replace('"train.record"', '"train" ".record"')
    assert settings(load(text)) == settings(load(TFOD))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"train.record"', "“train.record”", "line 16, column 40: curly quotes"),
        ("  max_number_of_boxes: 7\n}", "", "line 15: the brace after train_input_reader is never"),
        ("batch_size: 3 }", "batch_size: 3 }}", "line 20: a '}' too many"),
        ('"train.record"', '"train.record', "line 16: the quote .* is never closed"),
        ("train.record", "C:\\new\\train.record", "line 16: .*forward slashes"),
        ("train.record", "PATH_TO_BE_CONFIGURED/x", "PATH_TO_BE_CONFIGURED.*input=.*--input"),
        ("labels.pbtxt", "PATH_TO_BE_CONFIGURED/x", "label_map=.*--label-map"),
        ("labels.pbtxt", "absent.pbtxt", "Cannot read absent.pbtxt"),
        ("ssd_random_crop", "sdd_random_crop", "line 13: .*Did you mean 'ssd_random_crop'"),
        ("fixed_shape_resizer", "fixed_resizer", "line 4: .*mean 'fixed_shape_resizer'"),
        ("probability", "probabilty", "line 12: .*Did you mean 'probability'"),
        ("0.25", "25", "line 12: .*probability must be from 0 to 1, but is 25"),
        ("max_number_of_boxes", "max_num_boxes", "line 18: .*mean 'max_number_of_boxes'"),
        (
            "max_number_of_boxes: 7",
            "external_input_reader {}",
            "line 18: .*external_input_reader.*not supported",
        ),
        ("max_number_of_boxes: 7", "input_type: TF_SEQUENCE", "line 18: .*'TF_SEQUENCE_EXAMPLE'"),
        ("train_config {", "train_confg {", "line 8: .*mean 'train_config'"),
        ("batch_size: 16", "batch_size: 16 batch_size: 8", "line 9: batch_size is given more"),
        ("options { ssd", "option { ssd", "line 13: .*mean 'data_augmentation_options'"),
        ("batch_size: 16", "batch_size: many", "line 9: batch_size must be an integer"),
        ("batch_size: 16", "batch_size = 16", "line 9: expected ':'"),
        ("ssd_random_crop {}", "ssd_random_crop {} rgb_to_gray {}", "line 13: .*exactly one"),
        ("ssd_mobilenet_v2", "ssd_mine", "line 5: .*'ssd_mine'.*normalize="),
        ("x: [1, 2e-3]", "a {" * 5000, "nested more than"),
    ],
    ids=lambda value: value[:20],
)
def test_mistakes_in_a_tfod_config_are_named(old, new, message):
    with pytest.raises(jdi.ConfigError, match=message):
        load(TFOD.replace(old, new))


def test_an_override_gets_past_what_the_file_says():
    text = TFOD.replace("ssd_mobilenet_v2", "mine").replace("train.record", "C:\\new")
    text = text.replace("ssd_random_crop", "my_op").replace("labels.", "PATH_TO_BE_CONFIGURED/")
    pipeline = load(text, input="val.*", label_map=["red"], normalize=None, augment=[], seed=3)
    assert (len(pipeline.source), pipeline.normalize, pipeline.seed) == (11, None, 3)
    with pytest.raises(jdi.ConfigError, match="Did you mean 'batch_size'"):
        load(TFOD, batchsize=8)
    with pytest.raises(jdi.ConfigError, match="'train' or 'eval'"):
        load(TFOD, "val")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("one_hot", "onehot", "line 7: Unknown key 'onehot'. Did you mean 'one_hot'"),
        ("max_boxes: 7", "max_boxes: seven", "line 15: max_boxes must be an integer"),
        ("one_hot: true", "num_classes: 7", "line 7: num_classes is given more than once"),
        ("ssd_random_crop", "sdd_random_crop", "Did you mean 'ssd_random_crop'"),
        ("height", "hieght", "line 2: .*Did you mean 'height'"),
        ("  - ssd_random_crop", "  - ssd_random_crop:\n    operations: []", "indented below"),
        ("  batch_size: 16", "\tbatch_size: 16", "line 14: .*not tabs"),
        ("one_hot: true", "one_hot:\xa0true", "no-break space"),
        ("  batch_size: 16", "", "no batch_size for the train split"),
        ("train.record", '"C:\\new\\train.record"', "line 13: .*forward slashes"),
        ("train.record", "“train.record”", "line 13, column 11.*curly quotes"),
        ("bfloat16", "!!python/name:os.system", "line 17: could not determine a constructor"),
        ("one_hot: true", "version: 2", "reads version 1, not 2"),
    ],
)
def test_mistakes_in_yaml_are_named(old, new, message):
    with pytest.raises(jdi.ConfigError, match=message):
        load(YAML.replace(old, new))


def test_another_input_is_not_filtered_by_the_files_split():
    text = YAML.replace('{path: ["val.*"]}', "{path: ., split: val, format: null}")
    assert len(load(text, "eval").source) == 11
    assert len(load(text, "eval", input="train.record").source) == 4


def test_yaml_knows_a_users_op_and_extras():
    class KeepLabel(ops.Op):
        label: int

        def apply(self, key, scene):
            return scene.keep(scene.labels == self.label)

    text = YAML.replace("ssd_random_crop", "keep_label: {label: 4}")
    assert set(take(load(text), 1)[0].labels.ravel()) == {-1, 4}
    extras = load(text + "extras: {depth: {shape: [2], dtype: int32}}").extras
    assert extras == {"depth": jax.ShapeDtypeStruct((2,), jnp.int32)}


@pytest.mark.parametrize("path", sorted((ROOT / "configs").iterdir()), ids=lambda path: path.name)
@pytest.mark.parametrize("split", ["train", "eval"])
def test_the_shipped_configs_trace(path, split):
    pipeline = jdi.Pipeline.from_config(
        path, split, input="train.record", label_map="labels.pbtxt", batch_size=8
    )
    batch = jax.eval_shape(pipeline.transform, next(pipeline.host_batches()))
    assert batch.image.shape in [(8, *each.output_shape, 3) for each in pipeline.resize._choices]


def test_label_ids_are_never_shifted(folder):
    label_map = label_map_of('item { id: 0 name: "background" }\n' + LABELS, folder)
    assert label_map.names == ("red", "green", "", "", "blue", "café")
    assert [label_map.label_of(text) for text in ("/m/1", "red", "blue", "")] == [0, 0, 4, None]
    assert label_map.to_ids([4, -1]).tolist() == [5, -1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('item {\n id: 1\n name: "a"\n id: 2\n name: "b"\n}', "line 4: .*several ids"),
        (LABELS + 'item { id: 2 name: "b" }', "line 5: the id 2 is already used at .*line 2"),
        ('item { id: 0 name: "cat" }', "line 1: .*background.*'cat'"),
        ('item { name: "cat" }', "no id"),
        ('item { id: "1" name: "cat" }', "id must be an integer"),
        ('item { id: 1 nmae: "cat" }', "Did you mean 'name'"),
        ("cat\ndog\n", "line 2: expected"),
        ("", "no classes"),
    ],
)
def test_mistakes_in_a_label_map_are_named(text, message, folder):
    with pytest.raises(jdi.ConfigError, match=f"labels.pbtxt.*{message}"):
        label_map_of(text, folder)


def test_another_encoding_is_named(folder):
    (folder / "pipeline.config").write_text(TFOD, encoding="utf-16")
    with pytest.raises(jdi.ConfigError, match="line 1: this is not UTF-8"):
        jdi.Pipeline.from_config("pipeline.config")
