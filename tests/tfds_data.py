"""Small datasets that TensorFlow Datasets itself prepares."""

from unittest import mock

import numpy as np
import tensorflow_datasets as tfds
from annotated import BOX, JPEG
from array_record.python.array_record_module import ArrayRecordReader
from helpers import write_tfrecord

F = tfds.features
LABEL = F.ClassLabel(names=["cat", "dog"])


@mock.patch("tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled", True)
def prepare(root, name, features, example, file_format="array_record", version="1.0.0", train=2):
    """Has TFDS itself write a dataset, with `train` records to train on and a few to validate."""

    class Pets(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version(version)
        BUILDER_CONFIGS = (tfds.core.BuilderConfig(name="2017"),)

        def _info(self):
            all_features = F.FeaturesDict({"image": F.Image(), "image/id": np.int64, **features})
            return tfds.core.DatasetInfo(
                builder=self, features=all_features, disable_shuffling=True
            )

        def _split_generators(self, _):
            return {
                "train": self._generate_examples(*range(1, train + 1)),
                "validation": self._generate_examples(*range(train + 1, train + 2 + train // 4)),
            }

        def _generate_examples(self, *ids):
            return ((id_, {"image": JPEG, "image/id": id_, **example}) for id_ in ids)

    Pets.name = name
    builder = Pets(data_dir=root, file_format="array_record")
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(
            try_download_gcs=False, num_shards=None if train < 9 else 3
        )
    )
    folder = root / name / "2017" / version
    if file_format == "tfrecord":  # TFDS needs TensorFlow to write this container.
        for file in folder.glob("*.array_record-*"):
            records = ArrayRecordReader(str(file)).read_all()
            write_tfrecord(file.with_name(file.name.replace("array_record", "tfrecord")), records)
            file.unlink()
        info = folder / "dataset_info.json"
        info.write_text(info.read_text().replace("array_record", "tfrecord"))
    return folder


def objects(label=LABEL, **more):
    return {"objects": F.Sequence({"bbox": F.BBoxFeature(), "label": label, **more})}


def one(label=1, **more):
    return {"objects": [{"bbox": F.BBox(*BOX), "label": label, **more}]}
