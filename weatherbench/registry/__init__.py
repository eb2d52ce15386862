"""What is built in, with its metadata. Importing this is instant, so that `list` and `--help` are."""
