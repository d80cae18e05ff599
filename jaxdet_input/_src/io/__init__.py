"""Files, buckets, the cache folder, image decoding and text formats."""
