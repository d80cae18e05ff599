"""Cuts large images into tiles."""
