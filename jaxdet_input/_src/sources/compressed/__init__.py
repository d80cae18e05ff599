"""Sequential sources over compressed files, whatever records those hold."""
