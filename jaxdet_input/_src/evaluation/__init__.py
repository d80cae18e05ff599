"""COCO's evaluation of predictions on batches, against the ground truth of their source."""
