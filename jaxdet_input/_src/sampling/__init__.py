"""Maps stream positions to records and random keys. Knows nothing of files or devices."""
