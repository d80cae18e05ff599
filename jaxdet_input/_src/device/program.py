"""The device half as one pure function."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jaxtyping import Array

from jaxdet_input._src.core.batch import Batch
from jaxdet_input._src.core.boxes import floats
from jaxdet_input._src.core.errors import ConfigError
from jaxdet_input._src.core.fields import EXTRA, POINTS
from jaxdet_input._src.core.raw_batch import RawBatch
from jaxdet_input._src.device.encode import encode_objects
from jaxdet_input._src.device.options import OutputOptions
from jaxdet_input._src.device.unpack import unpack_row
from jaxdet_input._src.ops.normalize import Normalize
from jaxdet_input._src.ops.resize import shrunk_to_fit
from jaxdet_input._src.ops.run import named_key, run_ops
from jaxdet_input._src.scene import cpu
from jaxdet_input._src.scene.image_labels import delivered
from jaxdet_input._src.scene.picture import Shape, per_channel, to_gray
from jaxdet_input._src.scene.render import has_two_taps, render, within
from jaxdet_input._src.scene.scene import Scene
from jaxdet_input._src.scene.start import scene_of
from jaxdet_input._src.scene.view import View


@dataclasses.dataclass(frozen=True, eq=False)
class Program:
    """Augments, resizes, normalises and encodes targets."""

    options: OutputOptions
    mirrored_keypoints: tuple[int, ...] = ()

    def __call__(self, raw: RawBatch) -> Batch:
        """Runs on arrays of any kind and with any leading axes, or on their tracers."""
        rows = raw.example_mask
        if isinstance(rows, jax.core.Tracer):
            sharding = jax.typeof(rows).sharding
            if not any(sharding.spec):  # Auto axes are the compiler's to partition.
                return self._on_rows(raw, on_cpu=False)
            return self._on_shards(raw, sharding)
        return self._launch(self._jitted, raw)

    def trace(self, raw: RawBatch) -> Any:
        """Traces what a call would run, given arrays or their shapes. Calls then reuse the work."""
        return self._launch(self._jitted.trace, raw)

    def _launch(self, function: Callable[..., Any], raw: RawBatch) -> Any:
        sharding = getattr(raw.example_mask, "sharding", None)
        if not isinstance(sharding, NamedSharding):
            return function(raw, None)
        with jax.set_mesh(cast(Mesh, sharding.mesh)):  # The trainer may have set another.
            return function(raw, sharding)

    @functools.cached_property
    def _jitted(self) -> Any:
        def transform(raw: RawBatch, sharding: NamedSharding | None) -> Batch:
            return self._on_shards(raw, sharding)

        return jax.jit(transform, static_argnames="sharding")

    def _on_shards(self, raw: RawBatch, sharding: NamedSharding | None) -> Batch:
        """Gives each device its own rows to work on, so that there can be no collective."""
        if sharding is None:
            return self._on_rows(raw, on_cpu=jax.default_backend() == "cpu")
        device = sharding.mesh.abstract_mesh.abstract_device
        on_cpu = device is not None and device.device_kind == "cpu"
        return jax.shard_map(
            functools.partial(self._on_rows, on_cpu=on_cpu),
            mesh=sharding.mesh,
            in_specs=sharding.spec,
            out_specs=sharding.spec,
            check_vma=False,
        )(raw)

    def _on_rows(self, raw: RawBatch, *, on_cpu: bool) -> Batch:
        """Maps over the rows. A CPU loops over them instead, unless one pass does it all."""
        one_pass = on_cpu and self._is_one_pass(raw)
        loops = on_cpu and not one_pass
        mapped: Callable[..., Batch] = functools.partial(self.transform_row, one_pass=one_pass)
        for _ in raw.example_mask.shape:
            mapped = functools.partial(cpu.map_rows, mapped) if loops else jax.vmap(mapped)
        return mapped(raw)

    def _is_one_pass(self, raw: RawBatch) -> bool:
        """Tells whether only the last gather reads pixels, and each of its values is used once."""
        options = self._options_for(raw)

        def views_of(image: Array, row: RawBatch) -> list[View]:
            stored = scene_of(dataclasses.replace(row, image=image), self.mirrored_keypoints)
            scenes = options.augmentation.run(row.key, stored).values()
            return [_resized(options, row.key, each, None).scene._picture.view for each in scenes]

        is_plain = isinstance(options.normalize, Normalize | None) and not options.resize._is_gray
        is_plain &= options.targets is None and not options.retain_original_image
        if raw.mask_tiles or raw.planes.keys() & {"masks", "segmentation"} or not is_plain:
            return False
        axes = raw.example_mask.ndim
        row = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[axes:], x.dtype), raw)
        row = jax.eval_shape(unpack_row, row)
        traced, views = jax.make_jaxpr(views_of, return_shape=True)(row.image, row)
        are_gathers = all(has_two_taps(view.sampling) for view in views)
        return are_gathers and cpu.ignores_first_argument(traced)

    def transform_row(self, row: RawBatch, *, one_pass: bool = False) -> Batch:
        """Transforms one row, which has no batch axis."""
        options, bucket = self._options_for(row), row.variant.shape if row.variant else None
        stored = scene_of(unpack_row(row), self.mirrored_keypoints)
        batches: dict[Any, Batch] = {}
        for name, scene in options.augmentation.run(row.key, stored).items():
            inputs = tuple(options.augmentation.inputs_of(name, row.inputs))
            batches[name] = _batch(
                options, dataclasses.replace(row, inputs=inputs), scene, one_pass
            )
        with jax.named_scope("render"):
            # The bucket is known to hold only the augmented picture.
            bucket = None if options.augmentation.ops else bucket
            originals: dict[str, Any] = _originals(options, row.key, stored, bucket)
        batch = dataclasses.replace(batches.pop(None), **originals)
        views = {name: _with_targets(options.targets, view) for name, view in batches.items()}
        return dataclasses.replace(_with_targets(options.targets, batch), views=views)

    def _options_for(self, raw: RawBatch) -> OutputOptions:
        """Returns the options with the resizer that the host drew for this batch."""
        resize = self.options.resize._choices[raw.variant.resizer if raw.variant else 0]
        return dataclasses.replace(self.options, resize=resize)


class _Placed(NamedTuple):
    """A resized scene, and the output's shape.

    Attributes:
        window: The corners of the picture, if it is centred. The scene then has the whole shape.
    """

    scene: Scene
    shape: Shape
    window: Array | None = None


def _batch(options: OutputOptions, row: RawBatch, augmented: Scene, one_pass: bool) -> Batch:
    """Resizes, renders and encodes one view of a row."""
    if row.inputs:  # A skipped record's partners are there all the same.
        augmented = augmented.keep(row.example_mask)
    placed = _resized(options, row.key, augmented, row.variant.shape if row.variant else None)
    scene = placed.scene
    with jax.named_scope("render"):
        image = _image(options, placed, options.normalize, one_pass).astype(options.dtype)
    with jax.named_scope("objects"):
        largest = options.resize._shape_for(augmented.bound)
        fields, num_cut = encode_objects(options, scene, placed.shape, largest)
    num_cut += sum(each.num_truncated for each in row.inputs if isinstance(each, RawBatch))
    in_scene = scene._image_labels | scene._per_image
    fields |= {name: values for name, values in row.per_image.items() if name not in in_scene}
    fields |= delivered(scene._image_labels, row.example_mask)
    if row.inputs and "segmentation" in fields:
        fields["segmentation"] = jnp.where(row.example_mask, fields["segmentation"], -1)
    extras = {
        k.partition(".")[2]: fields.pop(k) for k in [*fields] if k.startswith((EXTRA, POINTS))
    }
    per_pixel = jnp.append(1 / floats(scene.size), jnp.float32(1))
    return Batch(
        image=image,
        true_shape=jnp.asarray(scene.size, jnp.int32),
        original_shape=row.original_shape,
        record_index=row.record_index,
        example_mask=row.example_mask,
        num_truncated=row.num_truncated + num_cut,
        key=jax.random.key_data(named_key(row.key, "trainer")),
        extras=extras,
        _to_stored=scene._to_stored * per_pixel[None],
        _box_scale=scene._box_scale,
        _window=placed.window,
        box_format=options.box_format,
        box_units=options.box_units,
        num_classes=options.num_classes,
        _masks_in_boxes=getattr(options.masks, "relative_to", None) == "box",
        **fields,
    )


def _with_targets(function: Callable[[Batch], Any] | None, row: Batch) -> Batch:
    """Calls the function on a batch of one, so that no row's targets depend on its neighbours."""
    if function is None:
        return row

    def of_row(path: Any, values: Any) -> Array:
        if jnp.shape(values)[:1] != (1,):
            raise ConfigError(
                "targets is called with one row at a time, and every array that it returns must "
                f"start with that batch axis, but targets{jax.tree_util.keystr(path)} has the "
                f"shape {list(jnp.shape(values))}."
            )
        return jnp.asarray(values)[0]

    with jax.named_scope("targets"):
        targets = function(jax.tree.map(lambda values: values[None], row))
    return dataclasses.replace(row, targets=jax.tree.map_with_path(of_row, targets))


def _resized(options: OutputOptions, key: Array, scene: Scene, bucket: Shape | None) -> _Placed:
    """Runs the resizer, and places the result in the output."""
    resized = run_ops([options.resize], key, scene)
    shape = bucket or options.resize._shape_for(scene.bound)
    if bucket:  # An accelerator may round a size otherwise than the host did when it picked it.
        resized = shrunk_to_fit(resized, bucket)
    if not options.resize._centers:
        return _Placed(resized, shape)
    size = jnp.asarray(resized.size, jnp.int32)
    start = (np.array(shape, np.int32) - size) // 2
    return _Placed(resized.pad(shape, start=start), shape, jnp.stack([start, start + size]))


def _image(
    options: OutputOptions,
    placed: _Placed,
    normalize: Callable[[Array], Array] | None,
    one_pass: bool = False,
) -> Array:
    """Renders the picture, pads it, and normalises it before or after the padding."""
    (scene, shape, window), picture = placed, placed.scene._picture
    if window is None and not (isinstance(scene.size, np.ndarray) and tuple(scene.size) == shape):
        window = jnp.stack([jnp.zeros(2, jnp.int32), jnp.asarray(scene.size)])

    def finish(image: Array) -> Array:
        if window is not None:
            fill = per_channel(options.resize.pad_value, image.shape[-1], picture.colors)
            inside = within(window[0], window[1], shape)
            image = jnp.where(inside, image, fill.astype(image.dtype)[None, None])
        return to_gray(image, picture.colors) if options.resize._is_gray else image

    image = render(picture.canvas, picture.view, shape, one_pass=one_pass)
    if normalize is None:
        return finish(image)
    pads_last = options.pad_after_normalize and not options.resize._centers
    return finish(normalize(image)) if pads_last else normalize(finish(image))


def _originals(
    options: OutputOptions, key: Array, stored: Scene, bucket: Shape | None
) -> dict[str, Array]:
    """Puts the stored image through the resizer alone."""
    if not options.retain_original_image:
        return {}
    image = _image(options, _resized(options, key, stored, bucket), None)
    # TFOD cuts off the fraction. The margin keeps 99.99999 from becoming 99.
    image = (image + 1e-3).clip(0, 255).astype(jnp.uint8)
    colors = 1 if options.resize._is_gray else 3
    parts = {
        "original_image": image[..., :colors],
        "original_additional_channels": image[..., colors:],
    }
    return {name: part for name, part in parts.items() if part.size}
