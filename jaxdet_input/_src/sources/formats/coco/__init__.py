"""COCO JSON, and LVIS's variant of it."""
