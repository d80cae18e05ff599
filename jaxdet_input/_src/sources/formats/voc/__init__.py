"""Pascal VOC XML, which has one file for each image."""
