"""Other libraries' datasets, one file a format, and the commands that bring them in and write them out."""
