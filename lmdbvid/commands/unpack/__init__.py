"""Giving the files of a pack back, and making a pack of them again."""
