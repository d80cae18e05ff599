"""The types that all layers share: examples, batches, fields, label maps and errors."""
