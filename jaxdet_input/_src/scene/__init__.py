"""The `Scene` that an op receives, and the renderers behind it."""
