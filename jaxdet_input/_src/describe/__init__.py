"""What a dataset does, stage by stage, found without iterating it."""
