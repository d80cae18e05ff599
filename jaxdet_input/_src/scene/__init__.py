"""The `Scene` that an op receives, and the renderers behind it.

**Views.** A geometric op changes only a *view*: the map from the picture to the canvas, the range
that interpolation may reach, and the fill. One function, `Scene._reframed`, moves the boxes and the
map back to the stored image by the same change. The picture is resampled once, at the end.

- A second resize or a second fill first renders to a fresh canvas, so that the result stays TFOD's.
  So does a colour op after a resize.
- Padding before a bilinear resize, antialiased or not, needs no rendering. The renderer blends the
  picture's edge with the fill.
- A colour op changes the canvas and the fill, and takes its statistics over the current picture.
- A quarter turn transposes the canvas, so that views stay axis-aligned. Other rotations, and shear,
  look up each pixel, in `warp.py`.

**Renderers.** `render.py` picks one when the program is lowered: two matrix products on a TPU, at
three-pass bfloat16 precision, and a gather of rows and then of columns elsewhere.

**Masks and maps.** Masks are planes of bytes on the image's canvas, with a bit for each of eight
slots, and are read through the same view. One lookup moves eight masks, and no op needs to know of
them. A segmentation map is one or two more such planes, as `maps.py` describes. Only the ops that
join images treat the two differently.

**Objects.** A rotated box is four corners that are never cut. Its upright box is cut, and so
records which part is left. The host looks up each DensePose point's mirror image, so a flip only
swaps two arrays.
"""
