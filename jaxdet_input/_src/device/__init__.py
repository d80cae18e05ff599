"""The device half: one jitted program from raw batches to `Batch`es."""
