"""Store and Video: storage and media together."""
