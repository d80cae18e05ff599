"""Grain datasets as sources. Importing these modules imports Grain."""
