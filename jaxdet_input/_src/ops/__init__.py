"""The augmentations and resizers, one file per family."""
