"""Reads a whole dataset, and finds what would stop, change or spoil a training run."""
