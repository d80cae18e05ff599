"""What a source may offer, the defaults for one that does not, and the list of formats."""

import numpy as np
import pytest
from helpers import FIXTURES, encode

import jaxdet_input as jdi
from jaxdet_input._src.sources import registry
from jaxdet_input._src.sources.annotated import AnnotatedSource
from jaxdet_input._src.sources.protocol import SourceAdapter
from jaxdet_input._src.sources.table import NamedClasses, Table

IMAGE = np.zeros((6, 9, 3), np.uint8)
PLAIN = [jdi.Example(IMAGE, [[0, 0, 1, 1]], [4], source_id="a")]


class Forwarding:
    """A user's wrapper, which changes the examples and forwards all else."""

    def __init__(self, source):
        self.source = source

    def __getattr__(self, name):
        return getattr(self.source, name)

    def __len__(self):
        return len(self.source)

    def __getitem__(self, index):
        return PLAIN[0]


@pytest.fixture
def csv_source(tmp_path):
    (tmp_path / "a.png").write_bytes(encode(np.zeros((20, 30, 3), np.uint8), "PNG"))
    (tmp_path / "boxes.csv").write_text("filename,class,xmin,ymin,xmax,ymax\na.png,cat,2,3,9,8\n")
    return jdi.open_source(tmp_path)


def test_a_plain_source_gets_every_default():
    source = SourceAdapter(PLAIN)
    assert (source.label_map, source.fingerprint, source.is_remote) == (None, None, False)
    assert source.locate(0, "a") == "record 0 of the source, image 'a'"
    assert (source.source_id(0), source.image_size(0)) == ("a", (6, 9))
    assert source.labels(0).tolist() == [4]
    assert source.with_fields(())[0] is PLAIN[0]


def test_a_sources_own_members_are_used(csv_source, tmp_path):
    source = SourceAdapter(csv_source)
    assert (source.label_map.names, source.fingerprint) == (("cat",), csv_source.fingerprint)
    assert "boxes.csv" in source.locate(0)
    assert source.image_size(0) == (20, 30)
    (tmp_path / "a.png").unlink()
    assert source.labels(0).tolist() == [0]  # So no image was opened for them.


def test_a_wrapper_that_forwards_attributes_is_not_bypassed(csv_source):
    source = SourceAdapter(Forwarding(csv_source))
    assert source.label_map == csv_source.label_map
    assert (source.labels(0).tolist(), source.image_size(0)) == ([4], (6, 9))
    assert source.with_fields(())[0] is PLAIN[0]


def test_image_sizes_of_records_are_those_of_their_pixels():
    source = jdi.open_source(FIXTURES / "v1/data.tfrecord")
    pipeline = jdi.Pipeline(source, batch_size=8, resize=jdi.ops.FixedShapeResizer(8, 8))
    with pipeline.host_batches() as batches:
        raw = next(batches)
    sizes = [SourceAdapter(source).image_size(index) for index in raw.record_index.tolist()]
    np.testing.assert_array_equal(sizes, raw.original_shape)


def test_one_entry_in_the_list_makes_a_format(tmp_path, monkeypatch):
    def read(request):
        table, classes = Table(), NamedClasses()
        record = table.add_image("a", str(tmp_path / "a.png"), request.paths[0])
        table.add_object(record, classes.number("cat"), (0, 0, 3, 9), "xyxy")
        return classes.finish(table)

    def search(folders, root):
        return folders.files(root, ".boxes")

    entry = registry.Format("boxes", lambda r: AnnotatedSource(read, r), r"\.boxes$", search)
    monkeypatch.setattr(registry, "FORMATS", (*registry.FORMATS, entry))
    (tmp_path / "a.png").write_bytes(encode(IMAGE, "PNG"))
    (tmp_path / "all.boxes").write_text("boxes")
    for path in (tmp_path, tmp_path / "all.boxes"):
        assert jdi.open_source(path)[0].boxes.tolist() == [[0, 0, 0.5, 1]]


def test_an_unknown_format_is_answered_with_the_list():
    with pytest.raises(jdi.ConfigError) as error:
        jdi.open_source("data", format="cocoa")
    assert all(repr(each.name) in str(error.value) for each in registry.FORMATS)
