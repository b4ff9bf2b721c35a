"""The file format: chunks, columns, reading, and writing that survives a kill."""
