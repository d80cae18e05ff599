"""The augmentations and resizers, one file per family.

The device program runs them under `shard_map`, so it has no collective. An accelerator maps it over
the rows with `vmap`. A CPU loops over the rows instead, which keeps a row's canvases in its cache,
and lets it skip the branches that were not chosen.

Shapes are static, which decides how ops are written:

- A crop that must meet constraints draws all its candidates at once, and takes the first that fits.
- Under `vmap`, `Maybe` and `OneOf` run every branch and keep one result. That is cheap where the
  branches only change the view.
- A `Schedule` does the same in the batch within which it switches. In any other batch its side is
  static, and `scene/select.py` makes the other branch dead code.

`augmentation.py` runs `augment` once, and continues from that scene with each of `Pipeline.views`.
Each is then resampled from the same canvas.
"""
