"""Describes a dataset stage by stage, without iterating it."""
