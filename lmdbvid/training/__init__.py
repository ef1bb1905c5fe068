"""Datasets, samplers and loaders: the only layer that imports torch."""
