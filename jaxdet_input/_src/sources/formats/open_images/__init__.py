"""Open Images: CSV files of boxes and of image-level labels, the classes and their hierarchy."""
