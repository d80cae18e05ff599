"""Sources made of other sources: mixed, rebalanced, or with records left out."""
