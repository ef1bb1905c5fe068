"""Delivering batches to a GPU, and decoding there."""
