"""Keys, records, environments, writer and reader. Knows nothing of codecs."""
