"""Tracks from image files: as pictures, or as raw values."""
