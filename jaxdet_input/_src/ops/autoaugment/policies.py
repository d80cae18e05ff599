"""The learned policies. Steps that they give a probability of zero are left out."""

# A name, a probability, and a level from 0 to 10.
Step = tuple[str, float, int]
# An image goes through the steps of one row.
Policy = list[list[Step]]

_V0: Policy = [
    [("translate_x", 0.6, 4), ("equalize", 0.8, 10)],
    [("translate_y_in_boxes", 0.2, 2), ("cutout", 0.8, 8)],
    [("shear_x", 0.4, 0)],
    [("shear_y", 1.0, 2), ("translate_y_in_boxes", 0.6, 6)],
    [("rotate", 0.6, 10), ("color", 1.0, 6)],
]

_V1: Policy = [
    *_V0,
    [("shear_x_in_boxes", 0.8, 4)],
    [("shear_y_in_boxes", 0.8, 2)],
    [("equalize", 0.6, 10), ("translate_x", 0.2, 2)],
    [("color", 1.0, 10), ("translate_y_in_boxes", 0.4, 6)],
    [("rotate", 0.8, 10)],
    [("cutout", 0.2, 2), ("brightness", 0.8, 10)],
    [("color", 1.0, 6), ("equalize", 1.0, 2)],
    [("cutout_in_boxes", 0.4, 6), ("translate_y_in_boxes", 0.8, 2)],
    [("color", 0.2, 8), ("rotate", 0.8, 10)],
    [("sharpness", 0.4, 4)],
    [("sharpness", 1.0, 4), ("solarize_add", 0.4, 4)],
    [("rotate", 1.0, 8), ("sharpness", 0.2, 8)],
    [("shear_y", 0.6, 10), ("equalize_in_boxes", 0.6, 8)],
    [("shear_x", 0.2, 6), ("translate_y_in_boxes", 0.2, 10)],
    [("solarize_add", 0.6, 8), ("brightness", 0.8, 10)],
]

_V2: Policy = [
    [("cutout", 0.6, 8), ("sharpness", 0.4, 8)],
    [("rotate", 0.4, 8), ("sharpness", 0.4, 2), ("rotate", 0.8, 10)],
    [("translate_y", 1.0, 8), ("autocontrast", 0.8, 2)],
    [("autocontrast", 0.4, 6), ("shear_x", 0.8, 8)],
    [("solarize_add", 0.2, 6), ("autocontrast", 0.6, 0)],
    [("cutout", 0.2, 0), ("solarize", 0.8, 8), ("color", 1.0, 4)],
    [("equalize", 0.6, 8)],
    [("translate_y", 0.2, 2), ("shear_y", 0.8, 8), ("rotate", 0.8, 8)],
    [("cutout", 0.8, 8), ("brightness", 0.8, 8), ("cutout", 0.2, 2)],
    [("color", 0.8, 4), ("translate_y", 1.0, 6), ("rotate", 0.6, 6)],
    [("rotate", 0.6, 10), ("cutout_at_box", 1.0, 4), ("cutout", 0.2, 8)],
    [("equalize", 0.6, 6), ("shear_y", 0.6, 8)],
    [("brightness", 0.8, 8), ("autocontrast", 0.4, 2), ("brightness", 0.2, 2)],
    [("translate_y", 0.4, 8), ("solarize", 0.4, 6), ("solarize_add", 0.2, 10)],
    [("contrast", 1.0, 10), ("solarize_add", 0.2, 8), ("equalize", 0.2, 4)],
]

_V3: Policy = [
    [("posterize", 0.8, 2), ("translate_x", 1.0, 8)],
    [("cutout_at_box", 0.2, 10), ("sharpness", 1.0, 8)],
    [("rotate", 0.6, 8), ("rotate", 0.8, 10)],
    [("equalize", 0.8, 10), ("autocontrast", 0.2, 10)],
    [("solarize_add", 0.2, 2), ("translate_y", 0.2, 8)],
    [("color", 0.4, 8)],
    [("equalize", 1.0, 8), ("translate_y", 1.0, 8)],
    [("posterize", 0.6, 2)],
    [("autocontrast", 0.6, 0), ("rotate", 1.0, 6)],
    [("cutout", 0.8, 10)],
    [("brightness", 1.0, 2), ("translate_y", 1.0, 6)],
    [("shear_y", 0.8, 0)],
    [("autocontrast", 0.8, 10), ("contrast", 0.2, 10)],
    [("rotate", 1.0, 10), ("cutout", 1.0, 10)],
    [("solarize_add", 0.8, 6), ("equalize", 0.8, 8)],
]

_TEST: Policy = [[("translate_x", 1.0, 4), ("equalize", 1.0, 10)]]

POLICIES = {"v0": _V0, "v1": _V1, "v2": _V2, "v3": _V3, "test": _TEST}
