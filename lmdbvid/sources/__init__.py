"""Folders, annotation lists and older LMDBs, as Items."""
