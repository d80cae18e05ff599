"""What `check` returns."""

import functools
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from jaxdet_input._src.core.messages import printable
from jaxdet_input._src.io.files import write_atomically
from jaxdet_input._src.tools.check import page, text
from jaxdet_input._src.tools.check.faults import LEVELS, Fault, Faults

LISTED = 10


class CheckReport:
    """The result of `check`: what is wrong with a dataset, and what the dataset holds.

    Printing a report gives the text of `jaxdet-input check`, with the first 10 findings of each
    kind. A notebook shows it as the page that `CheckReport.save` writes. Each finding is of one
    kind, and each kind has one of three levels, by what a pipeline does with such data.

    **The level `"error"`.** A pipeline raises a `DataError`, or with `on_error="skip"` skips a bad
    record.

    | Kind | Meaning |
    |---|---|
    | `unreadable_files` | A file is missing or damaged, or cannot be opened as a dataset |
    | `unusable_data` | A pipeline cannot start on the data, as with a wrong label map |
    | `unreadable_records` | A record cannot be read or parsed |
    | `bad_images` | An image cannot be decoded |
    | `unknown_classes` | An object has a class that the label map lacks |
    | `labels_out_of_range` | A label is negative, or not below `num_classes` |
    | `pixel_boxes` | A box seems to be in pixels, where fractions of the image are expected |
    | `distant_boxes` | A box reaches outside the image by more than a tenth of its side |
    | `reversed_boxes` | A box's minimum is above its maximum |
    | `bad_masks` | An instance mask cannot be used |
    | `bad_keypoints` | Keypoints cannot be used, for example because they are in pixels |
    | `bad_rotated_boxes` | Rotated boxes cannot be used |
    | `bad_maps` | A segmentation map cannot be used |
    | `bad_channels` | An additional channel cannot be used |
    | `bad_fields` | Scores, image labels, extras or another optional field cannot be used |

    **The level `"counted"`.** A pipeline changes or leaves out something, says so once, and goes
    on.

    | Kind | Meaning |
    |---|---|
    | `dataset_warnings` | Opening the data gave a warning that belongs to no single record |
    | `unknown_class_objects` | An object is dropped, because of `unknown_classes="drop"` |
    | `unreadable_objects` | An object, its mask or its keypoints cannot be read, and are left out |
    | `degenerate_boxes` | A box is NaN or has no area inside the image, and is dropped |
    | `clipped_boxes` | A box reaches a little outside the image, and is clipped |
    | `truncated_records` | A record has more objects than `max_boxes` |
    | `missing_masks` | An object has no mask, and gets an empty one of weight 0 |
    | `missing_maps` | An image has no segmentation map, so all its pixels are ignored |
    | `resized_maps` | A segmentation map is not of its image's size |
    | `truncated_context` | A record has more context features than there is room for |
    | `unknown_image_labels` | A class of the whole image is out of range, and is dropped |
    | `shrunk_images` | An image is larger than the pipeline's `canvas`, and is shrunk to fit |
    | `dark_images` | An image of over 8 bits comes out nearly black without `pixel_range` |
    | `out_of_range_images` | `pixel_range` makes an image nearly all black or all white |
    | `nan_pixels` | An image has NaN pixels, which get the low value of `pixel_range` |
    | `unused_bands` | An image has bands that `num_additional_channels` would keep |
    | `coarsened_masks` | An image's masks need more than `mask_buffer_kb`, and lose resolution |
    | `wrong_sizes` | An image is not of the size that `buckets` plan with |

    **The level `"note"`.** A pipeline takes the data as it is, but it is often a mistake.

    | Kind | Meaning |
    |---|---|
    | `decisions` | The files can be read in several ways. It tells which was chosen, and why |
    | `repaired_images` | A JPEG lacks its end marker, but has all its pixels |
    | `bad_numbers` | A weight or an area is negative or not finite |
    | `rotated_images` | An image has an EXIF rotation. It tells whether that is applied |
    | `duplicate_ids` | A record has the image id of an earlier one |
    | `duplicate_images` | A record has the image of an earlier one, byte for byte |
    | `duplicate_boxes` | An object has the box and the class of another in its image |
    | `tiny_boxes` | A box is less than one pixel high or wide |
    | `unnamed_labels` | A label falls into a gap of the label map |
    | `empty_masks` | A mask has no pixel |
    | `stray_masks` | Most of a mask lies outside its box |
    | `stray_keypoints` | A labelled keypoint lies outside the image |
    | `unused_classes` | The label map has classes that no object has |
    | `no_objects` | No record has an object |

    **A finding** has the following attributes, and prints as one line.

    | Attribute | Content |
    |---|---|
    | `level`, `kind` | As above |
    | `message` | What is wrong, and its likely cause |
    | `where` | The file, the place in it and the image's id, unless the message has them |
    | `record` | The record's index among those that were read, or None |
    | `objects` | The indices of the objects at fault, within that record |

    A message gives a box as its file has it, and in pixels too if the file has fractions.

    **The figures** are a dict with the following keys. Objects that a pipeline drops are not
    counted.

    | Key | Content |
    |---|---|
    | `records`, `records_without_objects` | The number of each |
    | `objects`, `crowds`, `masks`, `keypoints`, `rotated_boxes`, `maps` | The number of each |
    | `max_boxes` | The smallest `max_boxes` that cuts no record, before augmentation |
    | `objects_per_image`, `heights`, `widths` | `min`, `median`, `p99`, `max` and a `histogram` |
    | `box_sides` | A histogram of the square root of each box's area, in pixels |
    | `common_sizes` | The five most common sizes, each with `height`, `width` and `images` |
    | `classes` | For each class, its `label`, `id`, `name`, `objects` and `images` |

    A histogram is a list of bins, each with `from`, `below` and `count`. `objects_per_image`,
    `heights` and `widths` are None if nothing could be read.

    Attributes:
        findings: A list of every finding, the most severe kind first.
        totals: The number of findings at each level: `"error"`, `"counted"` and `"note"`.
        counts: The number of findings of each kind that has any.
        figures: The counts, the sizes and the classes of the data.

    Examples:
        Some of the demo's images have four objects, so `max_boxes=3` is too small.

        >>> report = jdi.check("demo/shapes.yaml", max_boxes=3)
        >>> list(report.counts), report.totals["error"]
        (['truncated_records'], 0)
        >>> report.findings[0].message
        'it has 4 objects, but max_boxes is 3.'
        >>> report.figures["classes"][0]
        {'label': 0, 'id': 1, 'name': 'circle', 'objects': 70, 'images': 50}
        >>> report.save("report.html")
    """

    def __init__(
        self,
        title: str,
        figures: dict[str, Any],
        faults: Faults,
        draw_pictures: Callable[[], Sequence[page.Illustration]],
    ) -> None:
        self.figures, self.counts = figures, faults.counts()
        self.totals: dict[str, int] = {level: faults.total(level) for level in LEVELS}
        self._title, self._faults, self._pictures = title, faults, functools.cache(draw_pictures)
        weakref.finalize(self, faults.close)

    @functools.cached_property
    def findings(self) -> list[Fault]:
        """A list of every finding, the most severe kind first. It is loaded on first use."""
        return [fault for kind in self.counts for fault in self._faults.of(kind)]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the report as one HTML page, which has no scripts and no links.

        The page has up to 200 findings of each kind, and plots of the sizes and the classes. It
        also has pictures of up to 48 faulty records, which show only the objects at fault, in red.

        Args:
            path: The local file to write. An existing file is replaced.
        """
        content = page.page(self._title, self.figures, self._faults, self._pictures())
        write_atomically(Path(path), content)

    def __repr__(self) -> str:
        return "\n".join(lines_of(self, LISTED))

    def _repr_html_(self) -> str:
        return page.fragment(self._title, self.figures, self._faults, self._pictures())


def lines_of(report: CheckReport, limit: int | None) -> Iterator[str]:
    """Yields the report as text, with up to `limit` findings of each kind."""
    yield printable(f"Check of {report._title}")
    yield from map(printable, text.lines(report.figures, report._faults, limit))


def json_of(report: CheckReport) -> Iterator[str]:
    """Yields the report as one JSON object, in pieces."""
    return text.json_pieces(report.figures, report._faults)
