"""Draws stored examples and batches with their annotations."""
