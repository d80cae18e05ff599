"""The form in which the benchmarks run each recipe."""

from typing import Any

from jaxdet_input import recipes

_OPTIONS: dict[str, dict[str, Any]] = {
    "rt_detr": {"multi_scale": False},
    "deim": {"multi_scale": False, "first_epochs": 0},
}


def busiest(name: str) -> dict[str, Any]:
    """Returns a recipe for training that has one shape, and never leaves its costliest part."""
    options = _OPTIONS.get(name, {})
    if "num_epochs" in getattr(recipes, name)():
        options = options | {"num_epochs": 10**9}
    return getattr(recipes, name)(**options) | {"num_epochs": None}
