"""What TFOD's other steps and reader fields do where `test_tfod_parity.py` cannot compare."""

import dataclasses
import logging

import jax
import numpy as np
import pytest
from helpers import NAMES, ROOT, encode, examples, over, painted, small_pipeline, take
from tfod import cases

import jaxdet_input as jdi
from jaxdet_input import ops
from jaxdet_input._src.ops import base
from jaxdet_input._src.tools.contract.paint import annotated, pipeline_with

OPTIONS = """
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


class Source(list):
    label_map = jdi.LabelMap(NAMES, ancestors={2: (0,)}, descendants={0: (2,)})


def from_text(text, tmp_path, *arguments, **overrides):
    (tmp_path / "pipeline.config").write_text(text)
    return jdi.Pipeline.from_config(tmp_path / "pipeline.config", *arguments, **overrides)


def test_all_39_options_exist():
    assert len(OPTIONS) == 39
    assert set(OPTIONS) <= base.registered().keys()
    compiled_for_tpu = (ROOT / "tpu_scripts/every_op.yaml").read_text()
    assert [name for name in OPTIONS if f"- {name}" not in compiled_for_tpu] == []


def test_any_of_several_eval_readers_can_be_picked(tmp_path, caplog):
    text = cases.config() + "eval_config { force_no_resize: true }"
    for name, slots in (("small", 5), ("large", 9), ("", 7)):
        text += f'eval_input_reader {{ name: "{name}" max_number_of_boxes: {slots} }}'

    def pipeline(**arguments):
        return from_text(text, tmp_path, "eval", source=examples(2), **arguments)

    with caplog.at_level(logging.WARNING):
        assert (pipeline().max_boxes, pipeline().resize) == (5, ops.IdentityResizer())
    assert "['small', 'large', 2]" in caplog.text
    readers = jdi.Pipeline.eval_readers(tmp_path / "pipeline.config")
    assert [pipeline(reader=reader).max_boxes for reader in readers] == [5, 9, 7]
    with pytest.raises(jdi.ConfigError, match="no eval reader 'medium'"):
        pipeline(reader="medium")
    with pytest.raises(jdi.ConfigError, match="needs split='eval'"):
        from_text(text, tmp_path, reader=0)


def test_an_open_resizer_takes_its_size_from_the_data_or_from_max_size():
    source = [painted(0, (40, 90)), painted(1, (70, 30))]
    pipeline = small_pipeline(source, resize=ops.IdentityResizer(), shuffle=False)
    (batch,) = take(pipeline.iterate(over(1)), 1)
    assert batch.image.shape[1:3] == (96, 96)
    np.testing.assert_array_equal(batch.image[0, :40, :90], source[0].image)
    (batch,) = take(dataclasses.replace(pipeline, max_size=(80, 45)).iterate(over(1)), 1)
    assert (batch.image.shape[1:3], batch.true_shape[:2].tolist()) == (
        (80, 45),
        [[20, 45], [70, 30]],
    )
    stored = batch.to_original(batch.boxes, format="yxyx")[0, :3]
    np.testing.assert_allclose(stored, source[0].boxes * [40, 90, 40, 90], atol=1e-4)


def test_additional_channels_move_with_the_image_and_keep_their_values():
    example = painted(0, (40, 40))
    extra = example.image[..., :2] // 5
    colours = ops.RGBtoGray(), ops.RandomAdjustBrightness(), ops.RandomAdjustHue()
    pipeline = small_pipeline(
        [dataclasses.replace(example, additional_channels=extra)],
        augment=[ops.RandomRotation90(1), *colours],
        resize=ops.KeepAspectRatioResizer(40, 44, per_channel_pad_value=[9, 9, 9]),
        num_additional_channels=2,
        retain_original_image=True,
    )
    (batch,) = take(pipeline.iterate(over(1)), 1)
    assert batch.image.shape == (8, 44, 44, 3)
    np.testing.assert_array_equal(batch.image[0, :40, :40, 1:], np.rot90(extra))
    np.testing.assert_allclose(batch.image[0, -1, -1], [9, 0, 0], atol=0.01)
    np.testing.assert_array_equal(batch.original_image[0, :40, :40], example.image)
    np.testing.assert_array_equal(batch.original_additional_channels[0, :40, :40], extra)

    encoded = [encode(extra[..., channel]) for channel in range(2)]
    inferred = pipeline.apply(example.image, additional_channels=encoded)
    np.testing.assert_array_equal(inferred.image[0, :40, :40, 3:], extra)
    with pytest.raises(jdi.DataError, match="0 additional channels, but num_additional_channels"):
        pipeline.apply(example.image)


def test_normalize_leaves_additional_channels_alone():
    normalize = ops.Normalize(mean=(1, 2, 3), bgr=True)
    assert normalize(np.array([10.0, 20, 30, 40], np.float32)).tolist() == [29, 18, 7, 40]


def test_without_stored_scores_the_logits_are_the_one_hot_labels():
    steps = [ops.ConvertClassLogitsToSoftmax(temperature=1 / np.log(2))]
    pipeline = small_pipeline(augment=steps, num_classes=3, use_multiclass_scores=True)
    expected = np.vstack([0.25 + np.eye(3) / 4, np.zeros(3)])
    np.testing.assert_allclose(pipeline.batch_at(0, over(1)).classes[0], expected, atol=1e-6)
    wrong = [dataclasses.replace(painted(0), scores=np.ones((3, 4)))]
    with pytest.raises(jdi.DataError, match=r"shape \[3, 4\].*num_classes is 3"):
        dataclasses.replace(pipeline, source=wrong).batch_at(0)


def test_expanded_and_merged_boxes_are_k_hot_and_keep_their_masks():
    options = {"expand_labels_hierarchy": True, "merge_multiple_boxes": True, "max_boxes": 3}
    pipeline = pipeline_with(
        ops.IdentityResizer(), source=Source([annotated(0, (32, 32))]), **options
    )
    with pytest.warns(UserWarning, match="has 4 objects"):  # The host cannot know that they merge.
        (batch,) = take(pipeline.iterate(over(1)), 1)
    assert batch.classes[0].tolist() == [[1, 0, 0], [0, 1, 0], [1, 0, 1]]
    assert (batch.weights[0].tolist(), batch.num_truncated[0]) == ([20, 21, 22], 0)
    np.testing.assert_array_equal(batch.masks[0], annotated(0, (32, 32)).masks)


def test_image_labels_follow_the_hierarchy_and_strays_are_counted():
    stored = [{}, {"image_labels": [2, 7]}, {"image_labels": [2], "image_confidences": [0]}]
    pipeline = small_pipeline(
        Source(dataclasses.replace(painted(0), **fields) for fields in stored),
        shuffle=False,
        image_labels=True,
        no_image_labels_means_all=False,
        expand_labels_hierarchy=True,
    )
    with pipeline.host_batches() as batches:
        found = next(batches).per_image["image_classes"][:3]
        assert found.tolist() == [[0, 0, 0], [1, 0, 1], [0, 0, 1]]
        assert batches.counts["unknown_image_labels"] == 3


def test_classes_beyond_num_classes_may_be_remapped_or_dropped():
    steps = [ops.RemapLabels([3], 1), ops.DropLabelProbabilistically(2)]
    batch = small_pipeline(augment=steps, num_classes=1).batch_at(0, over(1))
    assert batch.labels[0].tolist() == [0, 0, -1, -1]
    with pytest.raises(jdi.ConfigError, match="RemapLabels gives objects the class id 5"):
        small_pipeline(augment=[ops.RemapLabels([3], 5)], num_classes=3)


def test_yaml_spells_the_forms_of_masks_and_keypoints(tmp_path):
    (tmp_path / "a.yaml").write_text(
        "batch_size: 8\nresize: {identity_resizer: {max_size: 64}}\n"
        "masks: {size: 28, relative_to: box}\nkeypoints: true\n"
        "augment: [rgb_to_gray, random_jitter_boxes: {jitter_mode: expand}]"
    )
    pipeline = jdi.Pipeline.from_config(tmp_path / "a.yaml", source=examples(1))
    assert (pipeline.masks, pipeline.keypoints) == (jdi.Masks(28, "box"), True)
    assert pipeline.augment == (ops.RGBtoGray(), ops.RandomJitterBoxes(jitter_mode="EXPAND"))


def traced(source=None, **arguments):
    """The shapes of a batch."""
    pipeline = small_pipeline(source, **arguments)
    return jax.eval_shape(pipeline.transform, next(pipeline.host_batches()))


def test_the_original_image_is_whole_however_small_the_augmented_one():
    steps = {"augment": [ops.ResizeImage(16, 16)], "resize": ops.IdentityResizer()}
    batch = traced(**steps, retain_original_image=True)
    assert (batch.image.shape, batch.original_image.shape) == ((8, 16, 16, 3), (8, 64, 64, 3))


def test_a_class_beyond_num_classes_must_be_gone_after_the_last_op():
    remap = ops.RemapLabels([3], 1)
    for steps in ([ops.MixUp(), remap], [remap, ops.MixUp(partner_ops=remap)]):
        assert next(small_pipeline(augment=steps, num_classes=2).host_batches()).example_mask.all()
    with pytest.raises(jdi.DataError, match=r"class id 3\) is out of range"):
        small_pipeline(augment=[remap, ops.MixUp()], num_classes=2).host_batches()
    with pytest.raises(jdi.ConfigError, match="RemapLabels gives objects the class id 3"):
        small_pipeline(augment=[remap, ops.RemapLabels([2], 3)], num_classes=2)


def test_a_users_op_may_append_a_channel():
    class RedTwice(ops.ColorOp):
        def apply(self, key, scene):
            return scene.recolor(lambda pixels: pixels[..., np.array([0, 1, 2, 0])])

    assert traced(augment=[RedTwice()]).image.shape == (8, 16, 16, 4)


def test_enums_by_number_and_zeros_are_read_as_tfod_reads_them(tmp_path):
    text = cases.config(
        "resize_image { new_height: 20 new_width: 30 method: 1 }",
        "random_pad_image { max_image_height: 0 max_image_width: 0 }",
        "random_jitter_boxes { jitter_mode: 6 }",
        "random_crop_pad_image { min_padded_size_ratio: [0, 0] }",
        resizer="conditional_shape_resizer { condition: 2 resize_method: 1 }",
        reader="input_type: 1",
    )
    pipeline = from_text(text, tmp_path, source=examples(2))
    resize, pad, jitter, crop = pipeline.augment
    assert (resize.method, jitter.jitter_mode) == ("AREA", "EXPAND_SYMMETRIC_XY")
    assert crop.min_padded_size_ratio == (0, 0)
    assert pipeline.resize.condition == "SMALLER"
    assert pipeline.resize.resize_method == "NEAREST_NEIGHBOR"
    assert traced(augment=[resize, pad], resize=ops.IdentityResizer()).image.shape[1:3] == (20, 30)


def test_center_net_may_have_a_mean_for_each_additional_channel(tmp_path):
    text = """model { center_net { num_classes: 3 image_resizer { identity_resizer {} }
        feature_extractor { type: "hourglass_52" channel_means: [1, 2, 3, 4] channel_stds: 2 } } }
        train_input_reader { num_additional_channels: 1 }"""
    normalize = from_text(text, tmp_path, source=examples(2)).normalize
    pixel = np.float32([11, 22, 33, 44])
    assert normalize(pixel).tolist() == [5, 10, 15, 20]
    assert dataclasses.replace(normalize, bgr=True)(pixel).tolist() == [16, 10, 4, 20]
    with pytest.raises(jdi.ConfigError, match="for 4 channels, but the image has 3"):
        normalize(pixel[:3])
    with pytest.raises(jdi.ConfigError, match="line 2: 'resnet_v2_50' takes three channels"):
        from_text(text.replace("hourglass_52", "resnet_v2_50"), tmp_path, source=examples(2))
