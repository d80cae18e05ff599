"""Converts any source to a folder of shards."""
