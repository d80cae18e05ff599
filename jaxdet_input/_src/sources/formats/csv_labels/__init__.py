"""CSV files with a row for each box."""
