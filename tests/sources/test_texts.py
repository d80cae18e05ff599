"""Text that annotations have beside their boxes stays among the extras."""

import dataclasses
import json

import jax
import numpy as np
import pytest
from annotated import CSV, JPEG, annotation, coco, image, voc, write
from containers import FORMS, row, stored
from helpers import NAMES, over, record, small_pipeline, write_tfrecord

import jaxdet_input as jdi

WORD, CAPTION = "café <b>", "A dog, asleep."
ATTRIBUTE = (
    "<attributes><attribute><name>text</name><value>café &lt;b></value></attribute></attributes>"
)
ROW = {"file_name": "a.jpg", "caption": CAPTION}
BOX = {"bbox": [8, 10, 32, 20], "category": "dog", "text": WORD}
FILES = {
    "coco": {"a.json": coco([annotation(text=WORD)], [image(caption=CAPTION, flickr_url="x")])},
    "cvat": {"a.json": coco([annotation(attributes={"text": WORD, "occluded": False})])},
    "voc": {"a.xml": voc(inside="<pose>Left</pose><text>café &lt;b></text>")},
    "cvat's voc": {"a.xml": voc(inside=ATTRIBUTE)},
    "csv": {"a.csv": CSV.replace("ymax", "ymax,text").replace("40,30", f"40,30,{WORD}")},
    "list of structs": {"metadata.jsonl": json.dumps(ROW | {"objects": [BOX]})},
    "struct of lists": {
        "metadata.jsonl": json.dumps(ROW | {"objects": {k: [v] for k, v in BOX.items()}})
    },
    "columns": {"metadata.jsonl": json.dumps(ROW | {k: [v] for k, v in BOX.items()})},
}


@pytest.mark.parametrize("name", FILES)
def test_a_reader_and_convert_keep_it(name, tmp_path):
    source = jdi.open_source(write(tmp_path / "data", {"a.jpg": JPEG} | FILES[name]))
    captions = {"caption": CAPTION} if "caption" in str(FILES[name]) else {}
    for each in (source, jdi.convert(source, tmp_path / "converted")):
        texts = {key: values[[True]].tolist() for key, values in each[0].object_extras.items()}
        assert (texts, each[0].image_extras) == ({"text": [WORD]}, captions)
        assert not each._with_fields(())[0].object_extras


@pytest.mark.parametrize("form", FORMS)
def test_a_container_keeps_it(form, tmp_path):
    rows = [row(0, objects=[BOX], caption=CAPTION), row(1, objects=[], caption="")]
    source = jdi.open_source(stored(form, tmp_path, train=rows))
    assert [each.object_extras["text"].tolist() for each in source] == [[WORD], []]
    assert [each.image_extras for each in source] == [{"caption": CAPTION}, {"caption": ""}]


def test_what_lacks_the_text_has_an_empty_one(tmp_path):
    objects = [annotation(), annotation(bbox=[1]), annotation(text=WORD), annotation()]
    images = [image(), image(id=8, caption=CAPTION)]
    source = jdi.open_source(
        write(tmp_path / "data", {"a.jpg": JPEG, "a.json": coco(objects, images)})
    )
    for each in (source, jdi.convert(source, tmp_path / "converted")):
        assert [list(example.object_extras["text"]) for example in each] == [["", WORD, ""], []]
        assert [example.image_extras["caption"] for example in each] == ["", CAPTION]


def test_a_host_op_tokenises_the_text_of_records(tmp_path):
    def tokenise(example):
        lengths = [len(word) for word in example.object_extras["image/object/words"]]
        captions = example.image_extras["image/caption"]
        assert example.image_extras.keys() == {"image/caption"}  # No id, and no second image.
        return dataclasses.replace(
            example, object_extras={"length": lengths}, image_extras={"count": len(captions)}
        )

    texts = {"object__words": [WORD.encode(), b"", b"ab"], "caption": [b"a", b"b"], "depth": [JPEG]}
    source = jdi.open_source(
        write_tfrecord(tmp_path / "a.tfrecord", [record(**texts)]), label_map=NAMES
    )
    extras = dict.fromkeys(("length", "count"), jax.ShapeDtypeStruct((), np.int32))
    batch = small_pipeline(source, host_ops=[tokenise], extras=extras).batch_at(0, over(1))
    assert (batch.extras["length"][0].tolist(), batch.extras["count"][0]) == ([8, 0, 2, 0], 2)


def test_a_column_of_numbers_is_an_extra_and_hides_none_of_a_host_op(tmp_path):
    text = CSV.replace("ymax", "ymax,score").replace("40,30", "40,30,0.5")
    source = jdi.open_source(write(tmp_path, {"a.jpg": JPEG, "a.csv": text}))
    extras = {"score": jax.ShapeDtypeStruct((), np.float32)}
    raw = next(small_pipeline(source, extras=extras).host_batches())
    assert raw.objects["extras.score"][0, 0] == 0.5
    own = [lambda example: dataclasses.replace(example, image_extras={"score": 2})]
    raw = next(small_pipeline(source, extras=extras, host_ops=own).host_batches())
    assert raw.per_image["extras.score"][0] == 2


def test_text_that_is_not_one_for_each_object_belongs_to_the_image(tmp_path):
    file = write_tfrecord(tmp_path / "a.tfrecord", [record(object__tags=[b"a", b"b"])])
    example = jdi.open_source(file)[0]
    assert (example.object_extras, example.image_extras) == ({}, {"image/object/tags": ["a", "b"]})
