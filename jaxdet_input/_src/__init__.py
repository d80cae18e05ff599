"""The implementation. Nothing in here is public."""
