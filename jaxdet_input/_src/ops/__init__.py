"""One file per family of ops, and the `Scene` that they work on."""
