"""Turns config files into the arguments of a pipeline and its source."""
