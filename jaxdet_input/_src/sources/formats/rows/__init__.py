"""Containers whose rows are dicts: Parquet, `datasets`, `metadata.jsonl` and tar shards."""
