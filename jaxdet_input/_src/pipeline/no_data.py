"""What stands in for the data of a pipeline that only serves."""

from collections.abc import Mapping
from typing import Any, NoReturn

from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.pipeline.options import NEED_CLASSES


class NoData:
    """A source whose one record says what is missing."""

    def __init__(self, cause: str) -> None:
        self._cause = cause

    def __len__(self) -> int:
        return 1

    def __getitem__(self, index: int) -> NoReturn:
        self.refuse()

    def refuse(self) -> NoReturn:
        raise ConfigError(f"{self._cause} Without data, a pipeline can only apply().")


def for_serving(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Turns off the arguments that need data or a label map, and do not change the pixels."""
    changes: dict[str, Any] = {"sampler": None, "expand_labels_hierarchy": False, "targets": None}
    if arguments["num_classes"] is None:
        changes |= dict.fromkeys(NEED_CLASSES, False)
    if arguments["buckets"] and isinstance(arguments["buckets"].shapes, int):
        changes["buckets"] = None  # The shapes would be chosen from the data.
    return {**arguments, **changes}
