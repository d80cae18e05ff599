"""`Pipeline`, its iterator, its state and its description."""
