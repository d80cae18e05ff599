"""Reads files as `Example`s. Knows nothing of devices."""
