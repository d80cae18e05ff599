collect_ignore = ["make_figures.py"]  # It needs torchvision and OpenCV.
