"""The argument that lets a pipeline's batches come in several shapes."""

from collections.abc import Mapping, Sequence

from jaxdet_input._src.core.arguments import Arguments, Count, checked, to_python
from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.core.limits import MAX_SHAPES


class Buckets(Arguments):
    """Groups rows of like size, so that batches hold less padding. For `Pipeline(buckets=...)`.

    >>> Buckets(shapes=[[800, 1344], [1344, 800]])
    Buckets(shapes=((800, 1344), (1344, 800)), window=64, multiple=32)

    Attributes:
        shapes: The most shapes to choose from the data and the recipe, or a list of
            `(height, width)`. If none of a list holds all the others, one that does is added, for
            the batches that must mix them.
        window: The number of steps among which rows are regrouped.
        multiple: The sides of chosen shapes are multiples of this, and of the resizer's own
            `multiple`, but never exceed the resizer's output.

    Raises:
        ConfigError: If an argument is invalid.
    """

    shapes: int | Sequence[tuple[int, int]] = 8
    window: Count = 64
    multiple: Count = 32

    def validate(self) -> None:
        shapes = to_python(self.shapes)
        if not isinstance(shapes, list | tuple):
            shapes = count = checked("shapes", shapes, Count)
        elif shapes and all(isinstance(to_python(shape), list | tuple) for shape in shapes):
            shapes = checked("each of shapes", shapes, tuple[tuple[Count, Count], ...])
            count = len(shapes)
        else:
            raise ConfigError(
                "shapes must be a count, or a list of pairs such as [[800, 1344], [1344, 800]], "
                f"but is {shapes!r:.200}."
            )
        if count > MAX_SHAPES:
            raise ConfigError(
                f"there are {count} shapes, over the limit of {MAX_SHAPES}. Each is compiled."
            )
        object.__setattr__(self, "shapes", shapes)


def as_buckets(value: object) -> Buckets | None:
    """Converts any value that `Pipeline.buckets` takes: a `Buckets`, its arguments or `shapes`."""
    if value is None or value is False:
        return None
    if value is True:
        return Buckets()
    if isinstance(value, Buckets | Mapping):
        return checked("buckets", value, Buckets)
    return Buckets(value)  # type: ignore[arg-type]
