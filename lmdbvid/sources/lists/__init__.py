"""Annotation lists, as people really save them."""
