"""Shuffles for streams that have no random access, as Grain datasets."""
