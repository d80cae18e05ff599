"""Takes what a user passes as a source, which may be a dataset of Grain, TFDS or `datasets`."""

import sys
from typing import Any

from jaxdet_input._src.sources.formats.rows.dataset import is_dataset
from jaxdet_input._src.sources.formats.tfds.reader import is_tfds_dict
from jaxdet_input._src.sources.open import open_source
from jaxdet_input._src.sources.protocol import check_source, is_sequential


def as_source(source: Any) -> Any:
    """Returns a checked source. One that it has returned before comes back as it is."""
    # These modules import Grain, which imports Orbax. Whoever has a dataset has paid for that.
    if is_sequential(source):
        from jaxdet_input._src.sources.wrapped.iter_dataset import source_of_stream

        return source_of_stream(source)
    if is_foreign(source):
        return open_source(source)
    check_source(source)
    if "grain" in sys.modules and isinstance(source, sys.modules["grain"].MapDataset):
        from jaxdet_input._src.sources.wrapped.map_dataset import source_of_dataset

        return source_of_dataset(source)
    return source


def is_foreign(source: Any) -> bool:
    """Tells whether something is an object of TFDS or of `datasets`, which `open_source` takes."""
    # A user's subclass of TFDS's data source may give examples, and is then a source already.
    is_tfds = type(source).__module__.startswith("tensorflow_datasets.")
    return is_tfds or is_tfds_dict(source) or is_dataset(source)
