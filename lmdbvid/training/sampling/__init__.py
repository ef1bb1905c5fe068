"""The order of an epoch, on any number of ranks."""
