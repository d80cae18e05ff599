"""`check`, `preview`, `draw` and `convert` as functions, and pipelines without data."""

import dataclasses
import gc
import pickle
from pathlib import Path

import grain
import jax
import jax.numpy as jnp
import lxml.html
import numpy as np
import pytest
from containers import as_dataset, objects, row
from helpers import (
    NAMES,
    assert_same,
    encode,
    examples,
    main,
    painted,
    record,
    small_pipeline,
    write_tfrecord,
)
from PIL import Image

import jaxdet_input as jdi
from jaxdet_input import ops
from jaxdet_input._src.tools.preview import batches, drawing
from jaxdet_input._src.tools.preview import examples as stored

pytestmark = pytest.mark.xdist_group("tools in Python")
REVERSED = {"object__bbox__ymin": [0.9, 0.1, 0.1], "object__bbox__ymax": [0.2, 0.5, 0.5]}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tfrecord(Path("data.record"), map(record, range(6)))
    write_tfrecord(Path("bad.record"), [record(0), record(1, source_id=[b"<b>$x$"], **REVERSED)])


@pytest.fixture
def tiles(monkeypatch):
    """The arguments of each tile that is drawn."""
    calls, draw = [], drawing.draw

    def spy(image, boxes=(), labels=(), **rest):
        calls.append({"image": np.asarray(image), "boxes": boxes, "labels": labels, **rest})
        return draw(image, boxes, labels, **rest)

    for module in (drawing, batches, stored):
        monkeypatch.setattr(module, "draw", spy)
    return calls


def test_a_report_has_the_commands_findings_and_text(capsys):
    assert main(["check", "bad.record"]) == 1
    report = jdi.check("bad.record")
    assert f"{report}\n" == capsys.readouterr().out == f"{report!r}\n"
    for each in (report, jdi.check(jdi.open_source("bad.record"))):
        gc.collect()
        (finding,) = each.findings
        assert (finding.level, finding.kind) == ("error", "reversed_boxes")
        assert (finding.record, finding.objects, "bad.record" in finding.where) == (1, [0], True)
        assert each.totals == {"error": 1, "counted": 0, "note": 0}
        assert (each.counts, each.figures["records"]) == ({"reversed_boxes": 1}, 2)


def test_a_report_in_a_notebook_has_pictures_and_keeps_to_its_cell():
    (report := jdi.check("bad.record")).save("report.html")
    cell = lxml.html.fragment_fromstring(report._repr_html_())
    assert "<b>$x$" in cell.text_content()
    assert cell.find(".//img").get("src") in Path("report.html").read_text()
    selectors = [rule.partition("{")[0] for rule in cell.find("style").text.split("}")[:-1]]
    assert all(each.strip().startswith(".jaxdet-check") for x in selectors for each in x.split(","))


def test_a_pipeline_is_checked_with_its_own_settings():
    pipeline = small_pipeline(examples(3), max_boxes=2)
    assert jdi.check(pipeline).counts == {"truncated_records": 3}
    assert not jdi.check(pipeline, max_boxes=3).findings
    assert not jdi.check(pipeline.source).findings


def test_the_arguments_of_open_source_go_with_what_is_not_open():
    dataset = as_dataset([row(objects=objects([8, 10, 40, 30], label="dog"))])
    assert jdi.check(dataset, box_format="xyxy").figures["box_sides"][0]["from"] == 16
    with pytest.raises(jdi.ConfigError, match="split would be for open_source, but a list is open"):
        jdi.check(examples(1), split="train")
    for tool in (jdi.check, jdi.preview, lambda *data, **rest: jdi.convert(*data, "out", **rest)):
        with pytest.raises(jdi.ConfigError, match="Did you mean 'label_map'"):
            tool("data.record", labelmap=NAMES)


def test_a_users_stream_can_be_converted_but_not_checked():
    stream = grain.MapDataset.source(examples(5)).to_iter_dataset()
    with pytest.raises(jdi.ConfigError, match="check needs random access"):
        jdi.check(stream)
    with pytest.warns(UserWarning, match="There is no label map"):
        source = jdi.convert(stream, "out", shards=2)
    assert len([*Path("out").glob("data.*")]) == 2
    for found, expected in zip(source, examples(5), strict=True):
        np.testing.assert_array_equal(jdi.decode_image(found.image), expected.image)
        assert_same((found.boxes, found.source_id), (expected.boxes, expected.source_id))


def test_convert_takes_a_derived_source_and_never_replaces_its_files():
    whole = jdi.convert("data.record", Path("whole"), label_map=NAMES, to="tfrecord")
    odd = jdi.select(whole, lambda example: int(example.source_id[-1]) % 2)
    with pytest.raises(jdi.ConfigError, match="would replace the input"):
        jdi.convert(odd, "whole", overwrite=True)
    source = jdi.convert(odd, "odd", max_size=20)
    assert source.source_ids(range(len(source))) == ["image-1", "image-3", "image-5"]
    assert (source.label_map.names, max(jdi.decode_image(source[0].image).shape)) == (NAMES, 20)
    with pytest.raises(jdi.ConfigError, match="overwrite=True"):
        jdi.convert(odd, "odd")
    with pytest.raises(jdi.DataError, match=r"record 1.*on_error='skip'"):
        jdi.convert("bad.record", "bad")


def test_a_preview_is_the_commands_picture():
    assert main(["preview", "data.record", "--ids", "image-4", "--size", "64", "--no-labels"]) == 0
    picture = jdi.preview(jdi.open_source("data.record"), ids="image-4", size=64, show_labels=False)
    np.testing.assert_array_equal(picture, Image.open("preview.png"))
    assert picture._repr_png_() and picture.info["records"] == [4]
    assert 2 * 64 < picture.width < 3 * 64 + 40
    assert picture != jdi.preview("data.record", ids=["image-4"], size=64)


def one_class_each():
    found = examples(9)
    return [
        dataclasses.replace(x, boxes=x.boxes[[n % 3]], labels=[n % 3]) for n, x in enumerate(found)
    ]


class Named(list):
    label_map = jdi.LabelMap(NAMES)


@pytest.mark.parametrize(
    ("choice", "records"),
    [
        ({"indices": np.array([7, 2])}, [7, 2]),
        ({"ids": ["image-8", "image-0"]}, [8, 0]),
        ({"classes": "green", "rows": 2}, [1, 4]),
        ({"classes": [2], "indices": 5, "rows": 2}, [5, 2]),
    ],
)
def test_a_preview_of_chosen_records(choice, records, tiles):
    source = Named(one_class_each())
    weighted = jdi.mix([source, source], weights=[3, 1])
    assert jdi.preview(small_pipeline(weighted), **choice).info["records"] == records
    for index, stored_tile, augmented in zip(records, tiles[::2], tiles[1::2], strict=True):
        np.testing.assert_array_equal(stored_tile["image"], painted(index).image)
        np.testing.assert_allclose(augmented["boxes"], source[index].boxes, atol=1e-6)
        assert augmented["names"] == NAMES


def test_a_preview_may_leave_out_the_stored_images_or_the_draws(tiles):
    jdi.preview(small_pipeline(), rows=2, stored=False)
    assert [tile["image"].shape for tile in tiles] == [(16, 16, 3)] * 2
    tiles.clear()
    jdi.preview(small_pipeline(), indices=[0, 1], draws=0)
    assert [tile["image"].shape for tile in tiles] == [painted(n).image.shape for n in (0, 1)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"indices": [9]}, "no record 9 among 9"),
        ({"indices": []}, "name no record"),
        ({"ids": [3]}, "No record has the id '3'. They are like 'image-0'"),
        ({"classes": "gren"}, "Did you mean 'green'"),
        ({"classes": 7}, "No record has an object of 7"),
        ({"indices": 1, "step": 1}, "A step has its own records"),
        ({"size": 10**5}, "size must be 16 to 4,096"),
        ({"draws": 0, "stored": False}, "nothing to show"),
    ],
)
def test_a_preview_names_what_is_wrong(arguments, message):
    with pytest.raises((jdi.ConfigError, jdi.DataError), match=message):
        jdi.preview(Named(one_class_each()), **arguments)


def extent(is_set):
    where = np.argwhere(is_set)
    return np.concatenate([where.min(0), where.max(0) + 1]) / np.tile(is_set.shape, 2)


@pytest.fixture(scope="module")
def trainers():
    """A pipeline with the conventions that are hardest to draw, and a batch of its five images."""

    def with_shapes(example):
        points = example.boxes.reshape(3, 1, 2, 2).mean(2)
        return dataclasses.replace(
            example, masks=example.image.transpose(2, 0, 1), keypoints=points
        )

    pipeline = small_pipeline(
        Named(map(with_shapes, examples(5))),
        resize=ops.KeepAspectRatioResizer(48, 64, pad_to_max_dimension=True),
        normalize=ops.Normalize(mean=(100, 110, 120), std=(50, 60, 70), bgr=True),
        masks=jdi.Masks(8, "box"), keypoints=True, box_format="cxcywh", box_units="pixels",
        dtype=jnp.bfloat16, num_epochs=1, shuffle=False,
    )  # fmt: skip
    with pipeline.iterate(layout="pmap") as iterator:
        return pipeline, next(iterator)


def test_draw_undoes_the_batchs_conventions(trainers, tiles):
    pipeline, batch = trainers
    assert isinstance(jdi.draw(batch, pipeline=pipeline), Image.Image)
    assert len(tiles) == 5
    for tile in tiles:
        assert tile["names"] == NAMES and tile["image"].max() == pytest.approx(255, abs=2)
        for k, box in enumerate(tile["boxes"]):
            np.testing.assert_allclose(extent(tile["image"][..., k] > 128), box, atol=0.03)
            np.testing.assert_allclose(extent(tile["masks"][k]), box, atol=0.03)
            np.testing.assert_allclose(tile["keypoints"][k, 0], (box[:2] + box[2:]) / 2, atol=1e-4)
    tiles.clear()
    jdi.draw(batch, rows=1, label_map=["a"])
    (tile,) = tiles
    assert (tile["image"].min(), round(tile["image"].max()), tile["names"]) == (0, 255, ("a",))


def test_draw_puts_the_confident_predictions_beside_the_truth(trainers, tiles):
    _, batch = trainers
    scores = np.broadcast_to([0.9, 0.1, 0.5, 0.99], batch.valid.shape)
    picture = jdi.draw(batch, batch.boxes, scores, batch.labels, rows=1)
    truth, predicted = tiles
    assert (predicted["scores"], predicted["labels"].tolist()) == ([0.5, 0.9], [2, 0])
    np.testing.assert_array_equal(predicted["boxes"], truth["boxes"][[2, 0]])
    assert picture != jdi.draw(batch, batch.boxes, labels=batch.labels, rows=1)
    assert jdi.draw(batch, batch.boxes, scores, min_score=1, rows=1).size == picture.size
    with pytest.raises(jdi.ConfigError, match=r"scores must have shape \[8, 1, 4\], but has \[4\]"):
        jdi.draw(batch, batch.boxes, scores[0, 0])
    with pytest.raises(jdi.ConfigError, match="need their boxes"):
        jdi.draw(batch, scores=scores)
    with pytest.raises(jdi.ConfigError, match="takes a Batch"):
        jdi.draw(examples(1))


IMAGES = [encode(painted(0, (40, 60)).image), painted(1, (30, 60)).image]


def test_a_pipeline_without_data_serves_what_one_with_data_does(trainers, tiles):
    pipeline, _ = trainers
    server = pickle.loads(pickle.dumps(dataclasses.replace(pipeline, source=None, one_hot=True)))
    batch, expected = server.apply(IMAGES), pipeline.apply(IMAGES)
    assert_same(*map(jax.tree.leaves, (batch, expected)))
    assert (server.source, server.shapes) == (None, pipeline.shapes)
    jdi.draw(batch, np.full((2, 1, 4), 20), pipeline=server)
    assert [len(tile["boxes"]) for tile in tiles] == [1, 1]


@pytest.mark.parametrize(
    "use",
    [
        iter, jdi.check, jdi.preview, jdi.describe, jdi.Pipeline.host_batches, jdi.Pipeline.specs,
        jdi.Pipeline.to_iter_dataset, lambda p: p.epoch(3), lambda p: p.batch_at(0),
        lambda p: p.steps_per_epoch,
    ],
)  # fmt: skip
def test_without_data_all_else_says_what_is_missing(use):
    with pytest.raises(jdi.ConfigError, match="source is None"):
        use(jdi.Pipeline(None, batch_size=8, resize=ops.FixedShapeResizer(16, 16)))


def test_listed_buckets_serve_without_data_and_counted_ones_are_left_out():
    resize = ops.KeepAspectRatioResizer(32, 64, pad_to_max_dimension=True)
    listed, counted = (
        jdi.Pipeline(None, batch_size=8, resize=resize, buckets=buckets)
        for buckets in ([(32, 64), (64, 32)], 3)
    )
    assert listed.shapes == ((32, 64), (64, 32), (64, 64))
    assert [each.apply(IMAGES).image.shape[1:3] for each in (listed, counted)] == [
        (32, 64),
        (64, 64),
    ]


def test_a_config_without_data():
    Path("a.yaml").write_text("resize: {fixed_shape_resizer: {height: 16, width: 16}}")
    Path("b.config").write_text(
        "model { ssd { feature_extractor { type: 'ssd_mobilenet_v2' }"
        " num_classes: 3 image_resizer { fixed_shape_resizer { height: 16 width: 16 "
        '} } } } eval_input_reader { label_map_path: "PATH_TO_BE_CONFIGURED/a" '
        'tf_record_input_reader { input_path: "PATH_TO_BE_CONFIGURED/b" } }'
    )
    with pytest.raises(jdi.ConfigError, match="To serve without data, pass source=None"):
        jdi.Pipeline.from_config("b.config", "eval")
    servers = (
        jdi.Pipeline.from_config("a.yaml"),
        jdi.Pipeline.from_config("b.config", "eval", source=None),
    )
    assert [each.apply(IMAGES).image.shape for each in servers] == [(2, 16, 16, 3)] * 2
    with pytest.raises(jdi.ConfigError, match=r"a\.yaml names no data for the train split.*input="):
        iter(servers[0])


def test_draw_takes_a_list_of_predictions_for_each_image(trainers, tiles):
    batch = trainers[0].apply(IMAGES)
    jdi.draw(batch, [[], np.full((2, 4), 20)], [[], [0.8, 0.9]], [[], [0, 1]])
    assert [tile["scores"] for tile in tiles] == [[], [0.8, 0.9]]
    with pytest.raises(jdi.ConfigError, match="labels must be numbers"):
        jdi.draw(batch, np.ones((2, 1, 4)), labels=[["dog"], ["cat"]])
    with pytest.raises(jdi.ConfigError, match=r"Pass pipeline\.source"):
        jdi.convert(trainers[0], "out")
