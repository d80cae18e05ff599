"""Writes datasets of `tf.Example`s with TFOD's keys."""
