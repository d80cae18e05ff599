collect_ignore = ["record.py"]  # It needs torchvision and Ultralytics.
