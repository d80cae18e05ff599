"""The formats that `open_source` reads, a file or a folder each."""
