"""What a loss needs of a batch: matched anchors, and heatmaps."""
