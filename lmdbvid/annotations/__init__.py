"""Annotation lists, as people really save them: rows, their files, classes and spans."""
