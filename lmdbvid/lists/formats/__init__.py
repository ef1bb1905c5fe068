"""One reader for each list format."""
