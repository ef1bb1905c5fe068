"""A stream that is a span of a file: recording.py finds its frames, and cut.py stores their packets."""
