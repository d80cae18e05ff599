"""What the commands do: check, convert, preview, measure, and test an op."""
