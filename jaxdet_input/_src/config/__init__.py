"""Config and label map files to constructor arguments."""
