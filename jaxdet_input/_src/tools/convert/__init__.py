"""`jaxdet-input convert`: from any source to a folder of shards."""
