"""Annotation lists: their rows, files, classes and spans."""
