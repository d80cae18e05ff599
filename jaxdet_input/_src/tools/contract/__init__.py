"""The contract that every op keeps, as checks that users can run on their own."""
