"""Files to `Example`s. Knows nothing of devices."""
