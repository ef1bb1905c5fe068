"""Store, Video and splits. Imports nothing that writes."""
